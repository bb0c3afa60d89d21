name: lora
r: 16
alpha: 32
target_modules: all-linear
default_lr: 3.0e-4
