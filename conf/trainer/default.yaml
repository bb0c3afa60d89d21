# Arguments of lightning.Trainer. Add any other with a plus: +trainer.profiler=simple
accelerator: auto
strategy: auto
devices: 1
num_nodes: 1
context_parallel: 1 # ours: how many ranks read each micro-batch together
precision: null # bf16-mixed on CUDA, 32-true on CPU
max_epochs: 2
max_steps: null # setting it lifts max_epochs
max_time: null
accumulate_grad_batches: 1
gradient_clip_val: 1.0
val_check_interval: null
check_val_every_n_epoch: 1
limit_train_batches: null
limit_val_batches: null
deterministic: null
enable_progress_bar: true
