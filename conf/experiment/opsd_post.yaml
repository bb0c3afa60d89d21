# @package _global_
# python -m rwx_lightning.train +experiment=opsd_post
# The post's own recipe: a live teacher on whole turns, reasoning included. docs/method.md compares it with opsd.
loss:
  lambda: 1.0
  focus: turn
  correct_reasoning: true
teacher:
  weights: live
  earlier_hints: true
