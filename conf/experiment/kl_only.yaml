# @package _global_
# python -m rwx_lightning.train +experiment=kl_only
# An ablation: correction alone, divided by KL tokens.
loss:
  imitate: false
