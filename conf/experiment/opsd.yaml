# @package _global_
# python -m rwx_lightning.train +experiment=opsd
# Imitate good turns, and correct flagged ones.
loss:
  lambda: 1.0
