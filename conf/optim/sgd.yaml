name: sgd
lr: ${peft.default_lr}
