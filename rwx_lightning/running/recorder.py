"""Write a run's settings and metrics to its folder and to W&B."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from rwx_lightning.learning.module import OPSDModule
from rwx_lightning.running.folder import RunFolder
from rwx_lightning.running.tracking import Tracker


class Recorder(Callback):
    """Writes one row for every optimizer step, and adds each validation to the row of the step before it."""

    def __init__(self, folder: RunFolder, config: dict[str, Any], module: OPSDModule, tracker: Tracker) -> None:
        self._folder, self._config, self._module, self._tracker = folder, config, module, tracker
        self._step = self.validated_at = -1
        self._begun = False

    def _begin(self, trainer: Trainer) -> None:
        """The first write waits until the model, the data and the trainer have passed every check."""
        if trainer.is_global_zero and not self._begun:
            self._begun = True
            self._folder.write_config(self._config)
            self._tracker.start()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._step = checkpoint["global_step"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        self._begin(trainer)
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
