# python -m rwx_lightning.convert input=LOGS output=sessions.jsonl
defaults:
  - command
  - reading
  - _self_

output: ???
system_prompt: null # a text file, for the sessions that have none
