# @package _global_
# python -m rwx_lightning.train +experiment=opsd model=qwen3_8b trainer=ddp data.path=sessions.jsonl
# For 8 GPUs of 80 GB. With peft=none, use trainer=fsdp. docs/scale.md has the memory estimate.
model:
  name: Qwen/Qwen3-8B
data:
  sessions_per_step: 64
