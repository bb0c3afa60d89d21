"""Build Lightning's trainer from the settings, and from the ranks that have been started."""

import os
from typing import Any

from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.strategies import Strategy

from rwx_lightning.distributed import launch
from rwx_lightning.distributed.context import require_whole_groups
from rwx_lightning.distributed.ddp_strategy import ContextDDPStrategy
from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy
from rwx_lightning.errors import blaming
from rwx_lightning.running.checkpoints import StraightToDisk
from rwx_lightning.running.progress import StepProgress
from rwx_lightning.settings.training import TrainerSettings, TrainSettings

_UNLIMITED = -1


def build_trainer(settings: TrainSettings) -> Trainer:
    """With its ranks already connected, since they load a sharded model together."""
    arguments = settings.trainer.model_dump(exclude={"context_parallel"})
    arguments["precision"] = settings.trainer.precision or _default_precision(settings.trainer)
    if settings.trainer.max_steps in (None, _UNLIMITED):
        arguments["max_steps"] = _UNLIMITED
    else:
        arguments["max_epochs"] = _UNLIMITED
    arguments |= _layout(settings.trainer)
    callbacks: list[Any] = []
    if arguments.get("enable_progress_bar", True):
        callbacks.append(StepProgress())
    with blaming("trainer", "see the arguments of Lightning's Trainer"):
        trainer = Trainer(
            **arguments,
            plugins=_plugins(),
            callbacks=callbacks,
            default_root_dir=settings.run_dir,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
        )
        trainer.strategy.connect(LightningModule())
        trainer.strategy.setup_environment()
    return trainer


def _default_precision(settings: TrainerSettings) -> str:
    if settings.accelerator != "cpu" and CUDAAccelerator.is_available():
        return "bf16-mixed"
    return "32-true"


def _layout(settings: TrainerSettings) -> dict[str, Any]:
    """The nodes, devices and strategy. The ranks that were started decide, unless a list picks the devices."""
    layout: dict[str, Any] = {"num_nodes": settings.num_nodes}
    started_ranks = 1
    if shape := launch.launched_shape():
        nodes, ranks_on_each = shape
        started_ranks = nodes * ranks_on_each
        layout["num_nodes"] = nodes
        if not isinstance(settings.devices, list):
            layout["devices"] = ranks_on_each
    layout["strategy"] = _strategy(settings, started_ranks, layout["num_nodes"])
    return layout


def _strategy(settings: TrainerSettings, ranks: int, nodes: int) -> Strategy | str:
    name = settings.strategy
    context_parallel = settings.context_parallel
    require_whole_groups(ranks, context_parallel)
    if name in ("fsdp", "hsdp"):
        if ranks == 1:
            return "auto"
        return FSDP2Strategy(within_nodes=name == "hsdp", context_parallel=context_parallel)
    if context_parallel > 1:
        return ContextDDPStrategy(context_parallel, find_unused_parameters=name == "ddp_find_unused_parameters_true")
    if name == "auto" and nodes > 1:
        return "ddp"
    return name


def _plugins() -> list[Any]:
    plugins: list[Any] = [StraightToDisk()]
    if launch.under_srun():
        plugins.append(SLURMEnvironment(auto_requeue=False))  # It would save in mid-step, outside the run's folder.
    elif "TORCHELASTIC_RUN_ID" not in os.environ:
        plugins.append(LightningEnvironment())
    return plugins


def schedule_validation(trainer: Trainer, batches: int, resuming: bool) -> None:
    """A new run first scores all held-out sessions, as the "before" of its summary."""
    trainer.num_sanity_val_steps = 0 if resuming else float("inf")
    if isinstance(trainer.val_check_interval, int) and trainer.val_check_interval > batches:
        trainer.check_val_every_n_epoch = None  # Count the batches across epochs.
