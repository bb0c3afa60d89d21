"""How far into its epoch a trainer is. Lightning restores this from a checkpoint, but only inside its private loops."""

from lightning.pytorch import Trainer


def batches_begun_in_epoch(trainer: Trainer) -> int:
    """Zero at the start of an epoch. After a resume in mid-epoch, the number of batches that the loader must skip."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready
