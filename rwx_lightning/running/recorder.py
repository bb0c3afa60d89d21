"""The callbacks that fill the run folder and feed W&B while training runs."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from rwx_lightning.errors import NonFiniteError
from rwx_lightning.learning.module import OPSDModule
from rwx_lightning.running.folder import RunFolder, write_whole
from rwx_lightning.running.tracking import Tracker
from rwx_lightning.settings import CheckpointSettings


class Recorder(Callback):
    """Writes one row for every optimizer step, and adds each validation to the row of the step before it."""

    def __init__(self, folder: RunFolder, config: dict[str, Any], module: OPSDModule, tracker: Tracker) -> None:
        self._folder, self._config, self._module, self._tracker = folder, config, module, tracker
        self._step = self.validated_at = -1

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # By now the model and the data have passed every check, those against a checkpoint included.
        if trainer.is_global_zero:
            self._folder.write_config(self._config)
            self._tracker.start()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._step = checkpoint["global_step"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        if trainer.is_global_zero:
            self._folder.rewind_metrics(self._step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step > self._step:
            self._step = trainer.global_step
            self._record(trainer, {"epoch": trainer.current_epoch, **self._module.step_metrics})

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validated_at = self._step = max(self._step, 0)
        self._record(trainer, self._module.val_metrics)
        if trainer.is_global_zero:
            when = "after" if self._step else "before"
            earlier = self._folder.read_summary() if self._step else {}
            self._folder.write_summary(earlier | {when: self._module.val_metrics})

    def _record(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        if trainer.is_global_zero:
            self._tracker.log(self._step, metrics)
            if self._step:
                self._folder.record(self._step, metrics)


class Checkpoints(Checkpoint):
    """Saves every so many steps and at the last one, and only then deletes older checkpoints."""

    def __init__(self, folder: RunFolder, settings: CheckpointSettings) -> None:
        self._folder, self._settings = folder, settings
        self._step = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._step:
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
