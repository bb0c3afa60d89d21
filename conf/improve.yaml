# python -m rwx_lightning.improve env=my_module.MyClass input=tasks.jsonl output=improved model.name=MODEL
# Every key is explained in docs/improve.md.
defaults:
  - command
  - playing
  - judge: none
  - _self_

input: ??? # tasks or, with no environment, logs
output: ???
rounds: 1
held_out: 0.25 # a share of the input, or a file of tasks
seed: 0
privacy: drop # or pseudonymize, none
not_personal: []

model:
  name: ???
  chat_template: null
  template_kwargs: {}

# More overrides for each command, such as train="'trainer=ddp optim.lr=3e-4'"
curate: []
train: []
evaluate: []
