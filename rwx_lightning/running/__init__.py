"""What the `train` command adds around an objective's module: the trainer, checkpoints, logs and the export."""
