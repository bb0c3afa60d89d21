"""Write a run's settings and metrics to its folder and to its tracker."""

import time
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from rwx_lightning.learning.module import TreeModule
from rwx_lightning.learning.startup import data_of
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running.curves import write_curves
from rwx_lightning.running.tracking import Tracker

_REDRAW_SECONDS = 300


class Recorder(Callback):
    """Writes one row for every optimizer step, and adds each validation to the row of the step before it."""

    def __init__(self, folder: RunFolder, config: dict[str, Any], module: TreeModule[Any], tracker: Tracker) -> None:
        self.validated_at: int | None = None  # The step after which the latest validation ran.
        self._folder = folder
        self._config = config
        self._module = module
        self._tracker = tracker
        self._resumed_at = 0
        self._begun = False
        self._drawn_at = time.monotonic()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._resumed_at = checkpoint["global_step"]

    def _begin(self, trainer: Trainer) -> None:
        """The first write waits until the model, the data and the trainer have passed every check."""
        if trainer.is_global_zero and not self._begun:
            self._begun = True
            self._folder.write_config(self._config)
            data = data_of(trainer)
            self._folder.write_trained_sessions(data.store.fingerprints(data.train_sessions))
            self._folder.write_inherited_sessions(data.already_trained)
            self._folder.rewind_metrics(self._resumed_at)
            self._tracker.start(self._folder.history() if self._resumed_at else [])

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._module.stepped:
            self._record(trainer, {"epoch": trainer.current_epoch, **self._module.step_metrics})

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validated_at = trainer.global_step
        self._record(trainer, self._module.val_metrics)
        if not trainer.is_global_zero:
            return
        if trainer.global_step == 0:
            self._folder.write_summary({"before": self._module.val_metrics})
        else:
            self._folder.write_summary(self._folder.read_summary() | {"after": self._module.val_metrics})

    def _record(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        if not trainer.is_global_zero:
            return
        self._tracker.log({"step": trainer.global_step, **metrics})
        if trainer.global_step:
            self._folder.record(trainer.global_step, metrics)
        if time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
            write_curves(self._folder)
            self._drawn_at = time.monotonic()
