name: adamw
lr: ${peft.default_lr}
weight_decay: 0.0
betas: [0.9, 0.999]
limit_steps: true # shorten a step that is longer than the loss can use
