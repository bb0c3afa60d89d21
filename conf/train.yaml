# python -m rwx_lightning.train +experiment=opsd
# Every key is explained in docs/configuration.md.
defaults:
  - _self_
  - model: smollm2_135m
  - peft: lora
  - optim: adamw
  - scheduler: cosine
  - trainer: default
  - logger: wandb
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run_dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
seed: 0
error_pattern: {}
privacy: drop # or pseudonymize, none
not_personal: []
opt_out_list: null

model:
  name: ???
  chat_template: null
  template_kwargs: {}
  activation_checkpointing: true

data:
  path: ${fixtures:} # a file, a folder, a glob or hf:OWNER/NAME, or a list of them
  weights: null # the proportions of that list in an epoch
  val_path: null # takes the place of val_fraction
  format: detect
  tools: null
  bad_records: null
  default_outcome: null
  val_fraction: 0.1
  sessions_per_step: 8
  max_tokens: 32768
  max_length: null
  long: drop
  cache_dir: null

loss:
  objective: opsd
  beta: 0.1
  lambda: 1.0
  imitate: true
  focus: span # or turn
  correct_reasoning: false
  divergence: forward # or reverse, jsd
  gate: null # on, unless the teacher is live

teacher:
  weights: frozen
  ema_decay: 0.99
  hint_format: "\n\n<hint>\n{hint}\n</hint>"
  earlier_hints: false

checkpoint:
  every_steps: 100
  keep: 2

hydra:
  output_subdir: null
  callbacks:
    comparison:
      _target_: rwx_lightning.running.sweep.Comparison
  run:
    dir: ${folder:run_dir,${run_dir}}
  sweep:
    dir: ${folder:run_dir,${run_dir}}
    subdir: ${hydra.job.num}
  help:
    app_name: rwx_lightning.train
    header: "Train an agent on its recorded sessions: python -m rwx_lightning.train +experiment=opsd\n"
