"""The progress of a run, in the terminal or in a log file."""

import time
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich import progress

from rwx_lightning.console import console
from rwx_lightning.running.terminal import say

_SECONDS_BETWEEN_LINES = 5


class StepProgress(ProgressBar):
    """One bar over the optimizer steps of the run. A log file gets a line every few seconds instead."""

    def __init__(self) -> None:
        super().__init__()
        self._said_at = 0.0
        self._bar = progress.Progress(
            progress.BarColumn(16),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal,
            speed_estimate_period=3600,
        )
        self._task = self._bar.add_task("")

    def disable(self) -> None:
        self._bar.disable = True

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            say("Scoring the held-out sessions before training.")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.reset(self._task, total=trainer.estimated_stepping_batches, completed=trainer.global_step)
        self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        if not pl_module.stepped:
            return
        step = trainer.global_step
        total = trainer.estimated_stepping_batches
        text = f"step {step}/{total}  {_describe_step(pl_module.step_metrics)}"
        self._bar.update(self._task, completed=step, description=text)
        is_due = time.monotonic() - self._said_at > _SECONDS_BETWEEN_LINES or step == total
        if is_due and not console.is_terminal:
            self._said_at = time.monotonic()
            say(text)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._bar.stop()


def _describe_step(metrics: dict[str, float]) -> str:
    losses = [f"{name} {metrics[f'train/{name}']:.3f}" for name in ("loss", "kl") if f"train/{name}" in metrics]
    speed = f"{metrics['perf/tokens_per_second']:,.0f} tokens/s"
    return "  ".join([*losses, speed])
