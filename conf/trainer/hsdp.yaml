# python -m rwx_lightning.train +experiment=opsd trainer=hsdp trainer.num_nodes=2
defaults:
  - default

strategy: hsdp
devices: auto
