# python -m rwx_lightning.export run_dir=RUN output=FOLDER
defaults:
  - command
  - _self_

run_dir: ???
output: ???
checkpoint: null # a step, or a file; the latest by default
format: merged # or adapter
dtype: float32 # or bfloat16
push_to: null # OWNER/NAME on the Hugging Face Hub
private: true
