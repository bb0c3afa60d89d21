# @package _global_
# python -m rwx_lightning.train +experiment=rft
# Imitation alone, on the same steps as opsd.
loss:
  lambda: 0.0
