name: none
default_lr: 1.0e-5
