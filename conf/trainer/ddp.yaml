# python -m rwx_lightning.train +experiment=opsd trainer=ddp trainer.devices=8
defaults:
  - default

strategy: ddp
devices: auto
