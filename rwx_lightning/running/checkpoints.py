"""Save a run's checkpoints, and pick up from one."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch.optim.lr_scheduler import LambdaLR

from rwx_lightning.errors import InputError, NonFiniteError
from rwx_lightning.running.folder import RunFolder, write_whole
from rwx_lightning.settings import CheckpointSettings


class Checkpoints(Checkpoint):
    """Saves every so many steps and at the last one, and only then deletes older checkpoints."""

    def __init__(self, folder: RunFolder, settings: CheckpointSettings) -> None:
        self._folder, self._settings = folder, settings
        self._step = 0

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["callbacks"].pop("Timer", None)  # Or a run stopped by `max_time` would resume with none left.

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if (done := checkpoint["global_step"]) > trainer.estimated_stepping_batches:
            key = "trainer.max_steps" if trainer.max_steps > 0 else "trainer.max_epochs"
            raise InputError(f"{key}: the run has already taken {done} steps; raise this, or name a new run_dir.")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        # A run resumed with more steps follows the longer schedule at once, not the rate at which it had ended.
        for schedule in (config.scheduler for config in trainer.lr_scheduler_configs):
            assert isinstance(schedule, LambdaLR)
            for group, factor in zip(schedule.optimizer.param_groups, schedule.lr_lambdas, strict=True):
                group["lr"] = group["initial_lr"] * factor(self._step)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._step:
            trainer.should_stop = False  # `max_time` waits for the end of the step, and asks again there.
            return
        step = self._step = trainer.global_step
        if step % self._settings.every_steps and step < trainer.estimated_stepping_batches and not trainer.should_stop:
            return
        trained = [weight for weight in pl_module.parameters() if weight.requires_grad]
        if not torch.nn.utils.get_total_norm(trained).isfinite():
            raise NonFiniteError(f"The weights are not finite after step {step}, and were not saved. Lower optim.lr.")

        def save(draft: Path) -> None:
            trainer.save_checkpoint(draft, weights_only=False)
            with draft.open("rb") as file:
                os.fsync(file.fileno())

        path = self._folder.checkpoint(step)
        if not trainer.is_global_zero:
            trainer.save_checkpoint(path, weights_only=False)  # Every rank must call it; only the first writes.
            return
        write_whole(path, save)
        for older in self._folder.checkpoints()[: -self._settings.keep]:
            older.unlink()
