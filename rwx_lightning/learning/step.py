"""What every objective shares: a step of micro-batches under one denominator, on any strategy, and its metrics."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, Generic, Protocol, TypeVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, register_fsdp_forward_method
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from rwx_lightning.batching.batch import Batch, MicroBatch, micro_batch
from rwx_lightning.distributed import sharding
from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import InputError
from rwx_lightning.learning import rehearsal
from rwx_lightning.learning.metrics import Sums, Totals
from rwx_lightning.learning.readiness import check_data, check_trainer, data_of
from rwx_lightning.models import frozen
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.probe import verify
from rwx_lightning.models.readiness import make_trainable
from rwx_lightning.tokenizing.paths import FILLER, Segment
from rwx_lightning.versions import Stored

_log = logging.getLogger(__name__)

T = TypeVar("T")
MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]
MakeScheduler = Callable[[Optimizer, int], LRScheduler]


class HasLoss(Protocol):
    @property
    def loss(self) -> Tensor: ...


S = TypeVar("S", bound=HasLoss)


class TreeModule(LightningModule, Generic[S], ABC):
    backbone: Backbone
    imitate, pairs = True, False  # What the data must hold.

    def __init__(
        self,
        model: nn.Module,
        objective: dict[str, Any],
        lr: float,
        optimizer: MakeOptimizer | None,
        scheduler: MakeScheduler | None,
    ) -> None:
        """`objective` is the settings that a resumed run may not change."""
        super().__init__()
        self.save_hyperparameters(objective | {"lr": lr})
        self.model, self._objective = model, objective
        self._lr, self._optimizer, self._scheduler = lr, optimizer, scheduler
        self.step_metrics: dict[str, float] = {}  # Of the latest optimizer step, over all ranks.
        self.val_metrics: dict[str, float] = {}
        self.stepped = False  # Whether the latest batch ended an optimizer step.
        self._totals, self._val_totals = Totals(), Totals()
        self._denominator, self._clock = 1.0, time.perf_counter()

    @abstractmethod
    def _divisor(self, batch: Batch, step: slice) -> float:
        """The denominator of the optimizer step that is made of the epoch's batches `step`."""

    @abstractmethod
    def _score(self, micro: MicroBatch, scale: float, max_tokens: int = 0) -> S:
        """With a loss that is summed over the micro-batch, and multiplied by `scale`."""

    @abstractmethod
    def _sums(self, micro: MicroBatch, scores: S) -> dict[str, float]:
        """What `_metrics` needs, in a form that adds up over micro-batches and ranks."""

    @abstractmethod
    def _metrics(self, sums: Sums, divisor: float | None = None) -> dict[str, float]: ...

    def _validation_metrics(self, sums: Sums) -> dict[str, float]:
        return self._metrics(sums)

    def _before_scoring(self) -> None:
        """Called before training and each validation. Only then has every strategy restored its checkpoint."""

    def _after_update(self) -> None:
        pass

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self.stepped, window = False, self.trainer.accumulate_grad_batches
        first = batch_idx - batch_idx % window
        if batch_idx == first:
            self.zero_grad()
        step = slice(first, min(first + window, self.trainer.num_training_batches))
        self._denominator = self._divisor(batch, step)
        # DDP averages over ranks and Lightning divides what we return by the window; both are undone here.
        scale = self.trainer.world_size / self._denominator

        groups = self._in_step(self._pack(batch))
        loss = torch.zeros((), device=self.device)
        for number, segments in enumerate(groups, start=1):
            micro = self._micro_batch(segments)
            scores = self._score(micro, scale if segments else 0.0, batch.max_tokens)
            # The last backward is left to Lightning, and is the only one that DDP synchronises.
            if number < len(groups):
                with torch.autocast(self.device.type, enabled=False):
                    self.trainer.strategy.backward(scores.loss, None)
            if segments:
                self._totals.add(micro, scores.loss, self._sums(micro, scores))
            loss = loss.detach() + scores.loss
        return loss * window

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        # Every turn is scored at every lambda, so that the runs of a sweep can be compared.
        for segments in self._in_step(batch.pack(as_tree=self.backbone.takes_trees)):
            micro = self._micro_batch(segments)
            scores = self._score(micro, 1.0)
            if segments:
                self._val_totals.add(micro, scores.loss, self._sums(micro, scores))

    def _pack(self, batch: Batch) -> list[list[Segment]]:
        return batch.pack(as_tree=self.backbone.takes_trees)

    def _in_step(self, groups: list[list[Segment]]) -> list[list[Segment]]:
        """With empty groups added: DDP needs one backward from every rank, and FSDP equally many."""
        return groups + [[]] * (self._most(max(1, len(groups))) - len(groups))

    def _most(self, count: int) -> int:
        return self.mesh.passes_in_step(int(count))

    def _micro_batch(self, segments: list[Segment]) -> MicroBatch:
        return micro_batch(segments or [FILLER], self.backbone.takes_trees)

    def _gathered(self, work: Callable[[], T]) -> T:
        """Under FSDP, the embedding and the head are whole during `work`, and their gradients are reduced after it."""
        result = self._as_root(work)
        if isinstance(self, FSDPModule) and not torch.is_grad_enabled():
            self.reshard()
        return result

    def _as_root(self, work: Callable[[], T]) -> T:
        return work()

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self.backbone.fitted():
            super().backward(loss, *args, **kwargs)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
        """Lightning calls this after `training_step`, where it would erase the earlier micro-batches."""

    def configure_optimizers(self) -> Any:
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = self._optimizer(trainable) if self._optimizer else AdamW(trainable, self._lr, weight_decay=0.0)
        if self._scheduler is None:
            return optimizer
        scheduler = self._scheduler(optimizer, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    # Start-up.

    def setup(self, stage: str) -> None:
        check_trainer(self.model, self.trainer)
        make_trainable(self.model, str(self.trainer.precision))
        self.mesh = Mesh.of(self.trainer)
        self.backbone = Backbone(self.model, self.mesh)
        check_data(data_of(self.trainer), self.backbone, self.imitate, self.pairs, training=stage == "fit")

    def configure_model(self) -> None:
        strategy = self.trainer.strategy
        if isinstance(strategy, FSDP2Strategy) and not isinstance(self, FSDPModule):
            sharding.shard(self, strategy.device_mesh["data_parallel"], self.trainer.precision == "bf16-mixed")
            register_fsdp_forward_method(self, "_as_root")

    def _start(self) -> None:
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            self._gathered(partial(verify, self.backbone))

    def on_fit_start(self) -> None:
        self._totals = Totals()
        self._start()
        if self.trainer.is_global_zero and self.backbone.why_rows:
            _log.warning("This model takes one path per row, so sessions share nothing: %s.", self.backbone.why_rows)
        elif self.trainer.is_global_zero:
            _log.info("This model takes prefix trees, so shared tokens are computed once.")
        if self.device.type in rehearsal.DEVICE_TYPES:
            data = data_of(self.trainer)
            groups = (group for batch in data.train_dataloader().heaviest() for group in self._pack(batch))
            largest = max(map(self._micro_batch, chain(groups, [[]])), key=lambda micro: len(micro.student))
            rehearsal.rehearse(self, largest, lambda micro: self._score(micro, 0.0, data.settings.max_tokens).loss)

    def on_validation_start(self) -> None:
        self._val_totals = Totals()
        if self.trainer.state.fn != "fit":
            self._start()
        self._before_scoring()

    # Metrics.

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        totals = self._totals = self._totals.over_ranks(self.mesh)
        gradients = [parameter.grad for parameter in self.parameters() if parameter.grad is not None]
        norm = float(sharding.whole(nn.utils.get_total_norm(gradients)))
        # A float16 scaler expects some overflowing gradients, and skips those steps by itself.
        has_scaler = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        if totals.non_finite_ids or not (math.isfinite(norm) or has_scaler):
            raise totals.non_finite(
                f"The {'loss' if totals.non_finite_ids else 'gradient'} of step {self.global_step + 1}"
            )
        metrics = self._metrics(totals.sums, self._denominator) | {"grad_norm": norm}
        self.step_metrics = _named("train", metrics | {"lr": float(optimizer.param_groups[0]["lr"])})

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.stepped = True
        self._after_update()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.step_metrics |= _named("perf", self._totals.performance(time.perf_counter() - self._clock))
        self._totals = Totals()
        self._log(self.step_metrics)

    def on_validation_epoch_end(self) -> None:
        totals = self._val_totals.over_ranks(self.mesh)
        if totals.non_finite_ids:
            raise totals.non_finite("The validation loss")
        self.val_metrics = _named("val", self._validation_metrics(totals.sums))
        self._log(self.val_metrics)

    def _log(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            shown = name == "train/loss"
            self.log(name, float(value), prog_bar=shown, batch_size=1, sync_dist=name.startswith("val/"))

    def _start_clock(self) -> None:
        """A step's time includes the wait for its data, but no validation or checkpoint before it."""
        if not self._totals.sums:
            self._clock = time.perf_counter()

    def on_train_start(self) -> None:
        self._before_scoring()
        self._start_clock()

    def on_train_epoch_start(self) -> None:
        self._start_clock()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Resumed after an epoch's last step, Lightning does not count the next epoch as begun. Later checkpoints
        # would then replay it.
        epochs: Any = self.trainer.fit_loop.epoch_progress
        for counts in (epochs.total, epochs.current):
            counts.ready = counts.started = counts.processed + 1

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._start_clock()

    def on_validation_end(self) -> None:
        self._start_clock()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format"] = Stored.CHECKPOINT.version
        frozen.leave_out(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint_format(checkpoint)
        for name, value in self._objective.items() if self.trainer.state.fn == "fit" else ():
            if (saved := checkpoint["hyper_parameters"].get(name, value)) != value:
                raise InputError(
                    f"{name}: the checkpoint has {saved!r}, not {value!r}; restore it, or start a new run."
                )
        frozen.put_back(self, checkpoint)


def checkpoint_format(checkpoint: dict[str, Any], key: str = "ckpt_path") -> int:
    return Stored.CHECKPOINT.known(checkpoint.get("format", 1), "this", key)


def _named(section: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{section}/{name}": value for name, value in metrics.items()}
