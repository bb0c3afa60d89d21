name: lora
r: 16
alpha: 32
target_modules: all-linear
start_from: null # an earlier run, or an adapter
default_lr: 6.0e-4
dpo_lr: 1.0e-5
