"""Lightning's own record of how far training has come."""

from typing import Any

from lightning.pytorch import Trainer


def count_epoch_as_begun(trainer: Trainer) -> None:
    """Call this during an epoch.

    When a run resumes from the last step of an epoch, Lightning starts the next epoch without counting it as begun.
    A checkpoint written later would then replay that epoch.
    """
    epochs: Any = trainer.fit_loop.epoch_progress
    for counts in (epochs.total, epochs.current):
        counts.ready = counts.processed + 1
        counts.started = counts.processed + 1
