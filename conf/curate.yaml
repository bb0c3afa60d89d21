# python -m rwx_lightning.curate input=LOGS output=curated
# Every key is explained in docs/curation.md.
defaults:
  - command
  - reading
  - scoring
  - judge: none
  - executor: local
  - _self_

output: ???
privacy: drop # or pseudonymize
not_personal: []
name_model: null # such as dslim/bert-base-NER
min_difficulty: 4
default_outcome: null
artifacts_dir: null
rules: null # a YAML file, such as an edited copy of OUTPUT/starter_rules.yaml
stages:
  screening: true
  outcome: true
  feedback: true
  tool_errors: true
  hints: true
dry_run: false
shards: 1
