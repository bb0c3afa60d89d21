# python -m rwx_lightning.preview data.path=LOGS model.name=MODEL
# It takes every key of train, so that it shows what that command line would train.
defaults:
  - train
  - _self_

html: preview.html
session: null # the id of one to print in full
gpu_tflops: 400 # 40% of an H100 in bfloat16
gpu_gb: 80

hydra:
  run:
    dir: .
  help:
    app_name: rwx_lightning.preview
    header: "Show what a sessions file would train: python -m rwx_lightning.preview data.path=LOGS\n"
