"""What `train` says: the data that it found, its progress, and what changed."""

import time
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities import rank_zero_only
from rich import progress

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.console import console, show_table, tell
from rwx_lightning.running.panels import SUMMARY_ROWS

_TURN_NOTES = {
    "past the length limit": "WARNING: {count:,} turns are left out, as they end past data.max_length={limit:,}{fix}.",
    "reasoning not shown": "WARNING: the chat template does not show the reasoning of {count:,} trained turns.",
    "text not shown": "WARNING: the chat template drops or alters the text of {count:,} trained turns.",
    "history not shown": "WARNING: {count:,} turns are left out, as the chat template cannot show an earlier message.",
    "faulty span not found": "{count:,} faulty spans are not in their turn's text, so the whole turn is corrected.",
}


@rank_zero_only
def say(text: str) -> None:
    tell(text)


def describe_data(data: SessionDataModule) -> None:
    report, train = data.report, data.train_sessions
    if report.stand_in_reason:
        say(f"The model's chat template {report.stand_in_reason}. The packaged ChatML template stands in.")
    imitated, corrected = data.store.ce_tokens[train].sum(), data.store.kl_tokens[train].sum()
    tokens = f"{imitated:,} tokens to " + ("score" if data.pairs else f"imitate, {corrected:,} to correct")
    name = "Pairs" if data.pairs else "Sessions"
    say(f"{name}: {len(train):,} to train on ({tokens}) and {len(data.val_sessions):,} held out.")
    if report.sessions_left_out:
        say("Left out: " + ", ".join(f"{count:,} {why}" for why, count in report.sessions_left_out.items()) + ".")
    for name, count in report.reading.items():
        if name.startswith(("bad records", "parts", "turns")):
            say(f"WARNING: {count:,} {name}.")
    fix = "; data.long=window trains them" if data.settings.long == "drop" else " even in a window"
    fix = ", and their pairs with them" if data.pairs else fix
    for note, count in report.turn_notes.items():
        say(_TURN_NOTES[note].format(count=count, limit=data.max_length, fix=fix))


def summarize(summary: dict[str, dict[str, float]], rows: list[dict[str, float]]) -> None:
    """Compare held-out sessions before and after or, with none, the first and the last step that measured each."""
    if "before" in summary and "after" in summary:
        section, rows = "val", [summary["before"], summary["after"]]
        unit = "pairs" if "val/pairs" in rows[0] else "mistakes"
        headings = (f"Held-out sessions ({rows[0][f'val/{unit}']:.0f} {unit})", "before", "after")
    else:
        section, headings = "train", ("Two training steps, on different sessions", "first", "last")
    lines = [
        (label, f"{values[0]:.3f}", f"{values[-1]:.3f}", f"{values[-1] - values[0]:+.3f}")
        for name, label in SUMMARY_ROWS.items()
        if (values := [row[key] for row in rows if (key := f"{section}/{name}") in row])
    ]
    show_table([*headings, "change"], lines)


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
        step, total, metrics = trainer.global_step, trainer.estimated_stepping_batches, pl_module.step_metrics
        losses = [f"{name} {metrics[key]:.3f}" for name in ("loss", "kl") if (key := f"train/{name}") in metrics]
        text = "  ".join([f"step {step}/{total}", *losses, f"{metrics['perf/tokens_per_second']:,.0f} tokens/s"])
        self._bar.update(self._task, completed=step, description=text)
        if not console.is_terminal and (time.monotonic() - self._said_at > 5 or step == total):
            self._said_at = time.monotonic()
            say(text)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._bar.stop()
