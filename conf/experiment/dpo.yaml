# @package _global_
# python -m rwx_lightning.train +experiment=dpo data.path=PAIRS
# Prefer each pair's chosen turns to its rejected ones.
loss:
  objective: dpo
trainer:
  max_epochs: 1
optim:
  lr: ${peft.dpo_lr}
