# python -m rwx_lightning.evaluate task=hints input=sessions.jsonl output=evaluated model.name=MODEL
# Every key is explained in docs/evaluation.md.
defaults:
  - command
  - reading
  - scoring
  - playing
  - judge: none
  - _self_

task: ??? # hints, regenerate, rollouts, tool_errors or ab
output: ???
seed: 0
privacy: drop # for whatever goes to a judge or a server
not_personal: []

regenerate:
  baseline: null
  samples: 4
  temperature: 1.0
  max_new_tokens: 1024
  unflagged: 100
  generations: null

rollouts:
  baseline: null

server:
  base_url: null
  api_key_env: OPENAI_API_KEY
  concurrency: 16
  retries: 4
  attempts: 2
  timeout: 600
  max_tokens: ${oc.select:${task}.max_new_tokens,1024}
  context_tokens: 1000000
  token_budget: null
  extra_body: {}

ab:
  control: control
  treatment: treatment
  treatment_share: 0.5
  planned_users: 20000
