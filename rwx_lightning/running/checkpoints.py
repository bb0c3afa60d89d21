"""Save a run's checkpoints, also when it is told to stop, and pick up from one."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.optim.lr_scheduler import LambdaLR

from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.distributed.sharded_checkpoints import ShardWriter, read_whole
from rwx_lightning.distributed.sharding import whole
from rwx_lightning.errors import InputError, NonFiniteError, TerminatedError
from rwx_lightning.files import draft_of, flush_to_disk, remove, whole_file
from rwx_lightning.models.frozen import trained_weights
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.settings.training import CheckpointSettings

# PyTorch writes from C++, and reports a failure as a `RuntimeError`: its archive's own, or the file stream's.
_WORDS_OF_A_FAILED_WRITE = ("inline_container", "iostream error")


class StraightToDisk(TorchCheckpointIO):
    """Lightning's own writer first copies the checkpoint into memory, and then into the temporary folder."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        torch.save(checkpoint, path)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if Path(path).is_dir():  # The run was sharded until now.
            return read_whole(Path(path))
        return super().load_checkpoint(path, *args, **kwargs)


class Checkpoints(Checkpoint):
    """Saves every so many steps, at the last one and on SIGTERM, and only then deletes older checkpoints."""

    def __init__(self, folder: RunFolder, settings: CheckpointSettings, run: Callable[[], dict[str, Any]]) -> None:
        """What `run` returns goes into every checkpoint, for `export`."""
        self._folder = folder
        self._settings = settings
        self._run = run
        self._terminated = False
        self._shard_writer: ShardWriter | None = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["callbacks"].pop("Timer", None)  # Or a run stopped by `max_time` would resume with none left.
        checkpoint["run"] = self._run()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        done = checkpoint["global_step"]
        if done > trainer.estimated_stepping_batches:
            key = "trainer.max_steps" if trainer.max_steps > 0 else "trainer.max_epochs"
            raise InputError(f"{key}: the run has already taken {done} steps; raise this, or name a new run_dir.")

    # Lightning's own SIGTERM handler saves nothing, and its broadcast can cross another collective and hang.
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # There is nothing to save.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, self._note_termination)
        if Mesh.of(trainer).is_sharded:
            self._shard_writer = ShardWriter(self._remove_older)
        # A run resumed with more steps follows the longer schedule at once, not the rate at which it had ended.
        for schedule in (config.scheduler for config in trainer.lr_scheduler_configs):
            assert isinstance(schedule, LambdaLR)
            for group, factor in zip(schedule.optimizer.param_groups, schedule.lr_lambdas, strict=True):
                group["lr"] = group["initial_lr"] * factor(trainer.global_step)

    def _note_termination(self, *_: Any) -> None:
        self._terminated = True

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if not pl_module.stepped:
            trainer.should_stop = False  # `max_time` waits for the end of the step, and asks again there.
            return
        step = trainer.global_step
        terminated = trainer.strategy.reduce_boolean_decision(self._terminated, all=False)
        is_last = step >= trainer.estimated_stepping_batches or trainer.should_stop
        if terminated or is_last or step % self._settings.every_steps == 0:
            self._save(trainer, self._folder.checkpoint(step))
        # Training goes on while shards are written, but hears of a failure at its next step.
        if terminated or is_last or not (self._shard_writer and self._shard_writer.is_busy):
            self._wait_for_shards()
        if terminated:
            trainer.strategy.barrier()
            raise TerminatedError(f"Stopped by SIGTERM after step {step}, which is saved.")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        with suppress(InputError, RuntimeError):  # Another rank may be gone, and with it the chance to finish.
            self._wait_for_shards()

    def _save(self, trainer: Trainer, path: Path) -> None:
        weights = [weight.detach() for weight in trained_weights(trainer.lightning_module).values()]
        if not whole(torch.nn.utils.get_total_norm(weights)).isfinite():
            step = trainer.global_step
            raise NonFiniteError(f"The weights are not finite after step {step}, and were not saved. Lower optim.lr.")
        self._wait_for_shards()
        if trainer.is_global_zero:
            for abandoned in path.parent.glob(".*.draft"):
                remove(abandoned)
        with self._blaming_the_disk():
            if self._shard_writer:
                trainer.save_checkpoint(path, weights_only=False, storage_options=self._shard_writer)
            else:
                self._save_one_file(trainer, path)

    def _save_one_file(self, trainer: Trainer, path: Path) -> None:
        if not trainer.is_global_zero:
            trainer.save_checkpoint(path, weights_only=False)  # Every rank must call it; only the first writes.
            return
        with whole_file(path) as draft:
            trainer.save_checkpoint(draft, weights_only=False)
            flush_to_disk(draft)
        self._remove_older()

    def _wait_for_shards(self) -> None:
        if self._shard_writer:
            with self._blaming_the_disk():
                self._shard_writer.wait()

    def _remove_older(self) -> None:
        for older in self._folder.checkpoints()[: -self._settings.keep]:
            remove(older.rename(draft_of(older)))  # A kill must not leave half a folder under its name.

    @contextmanager
    def _blaming_the_disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            is_from_torchs_writer = any(words in str(error) for words in _WORDS_OF_A_FAILED_WRITE)
            if isinstance(error, RuntimeError) and not is_from_torchs_writer:
                raise
            raise InputError(
                f"run_dir: cannot write to {self._folder.checkpoint_folder}; is the disk full? "
                "Earlier checkpoints are whole: make room and resume."
            ) from None
