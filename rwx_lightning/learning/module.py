"""The Lightning module: a student pass, a teacher pass and one loss, over the micro-batches of each batch."""

import logging
import math
import time
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from rwx_lightning.batching.batch import Batch, MicroBatch, micro_batch
from rwx_lightning.batching.paths import Segment, Span, Turn
from rwx_lightning.learning import frozen, rehearsal
from rwx_lightning.learning.backbone import Backbone
from rwx_lightning.learning.loss import Scores, denominator, score
from rwx_lightning.learning.metrics import Totals
from rwx_lightning.learning.probe import verify
from rwx_lightning.learning.readiness import check_data, data_of, make_ready
from rwx_lightning.settings import LossSettings, validated

_log = logging.getLogger(__name__)

# A rank with nothing to learn scores this at weight zero, because DDP waits for a gradient from every rank.
_FILLER = [Segment("", [Turn(Span(np.zeros(3, np.int32), 1, 3))])]


class OPSDModule(LightningModule):
    """Imitates good turns by cross-entropy, and corrects flagged ones towards the same model shown a hint.

    Args:
        model: A Transformers causal language model, with or without a PEFT adapter.
        kl_weight: Lambda. At 0 the loss is plain SFT and no teacher runs in training.
        imitate: False turns cross-entropy off and divides by KL tokens: the `kl_only` ablation.
        lr: The learning rate of the default optimizer, AdamW with no weight decay.
        optimizer: Makes another optimizer from the trainable parameters.
        scheduler: Makes a per-step scheduler from the optimizer and the number of steps.
    """

    backbone: Backbone

    def __init__(
        self,
        model: nn.Module,
        kl_weight: float = 1.0,
        *,
        imitate: bool = True,
        lr: float = 1e-5,
        optimizer: Callable[[list[nn.Parameter]], Optimizer] | None = None,
        scheduler: Callable[[Optimizer, int], LRScheduler] | None = None,
    ) -> None:
        super().__init__()
        loss = validated(LossSettings, **{"lambda": kl_weight}, imitate=imitate, correct_reasoning=False)
        self.save_hyperparameters({"kl_weight": loss.kl_weight, "imitate": loss.imitate, "lr": lr})
        self.model, self.kl_weight, self.imitate = model, loss.kl_weight, loss.imitate
        self._lr, self._optimizer, self._scheduler = lr, optimizer, scheduler
        self.step_metrics: dict[str, float] = {}  # Of the latest optimizer step, over all ranks.
        self.val_metrics: dict[str, float] = {}
        self._totals, self._val_totals = Totals(), Totals()
        self._denominator, self._clock = 1.0, time.perf_counter()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        window = self.trainer.accumulate_grad_batches
        first = batch_idx - batch_idx % window
        if batch_idx == first:
            self.zero_grad()
        step = slice(first, min(first + window, self.trainer.num_training_batches))
        steps_per_epoch = math.ceil(len(batch.epoch_tokens) / window)
        self._denominator = denominator(batch.epoch_tokens, step, steps_per_epoch, self.imitate)
        # DDP averages over ranks and Lightning divides what we return by the window; both are undone here.
        scale = self.trainer.world_size / self._denominator

        groups = self._pack(batch)
        if not groups:
            return self._score(micro_batch(_FILLER), 0.0).loss
        loss = torch.zeros((), device=self.device)
        for segments in groups:
            micro = micro_batch(segments, self.backbone.takes_trees)
            scores = self._score(micro, scale, batch.max_tokens)
            # The last backward is left to Lightning, and is the only one that DDP synchronises.
            if segments is not groups[-1]:
                with torch.autocast(self.device.type, enabled=False):
                    self.trainer.strategy.backward(scores.loss, None)
            self._totals.add(micro, scores)
            loss = loss.detach() + scores.loss
        return loss * window

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        # Mistakes are scored at every lambda, so that the runs of a sweep can be compared.
        for segments in batch.pack(branch=self.backbone.takes_trees):
            micro = micro_batch(segments, self.backbone.takes_trees)
            self._val_totals.add(micro, self._score(micro, 1.0))

    def _pack(self, batch: Batch) -> list[list[Segment]]:
        return batch.pack(imitate=self.imitate, correct=self.kl_weight > 0, branch=self.backbone.takes_trees)

    def _score(self, micro: MicroBatch, scale: float, max_tokens: int = 0) -> Scores:
        student, teacher = self.backbone.hidden_states(micro, max_tokens)
        targets = torch.as_tensor(micro.targets, dtype=torch.long, device=self.device)
        return score(self.backbone.head, student, teacher, targets, scale, scale * self.kl_weight)

    def _loss(self, totals: Totals, tokens: float) -> float:
        return float(self.imitate * totals.sums["ce"] + self.kl_weight * totals.sums["kl"]) / tokens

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
        make_ready(self.model, self.trainer)
        self.backbone = Backbone(self.model)
        check_data(data_of(self.trainer), self.backbone, self.imitate, training=stage == "fit")

    def _verify(self) -> None:
        with self.trainer.precision_plugin.forward_context():
            verify(self.backbone)

    def on_fit_start(self) -> None:
        self._totals = Totals()
        self._verify()
        if self.backbone.why_rows and self.trainer.is_global_zero:
            _log.warning("This model takes one path per row, so sessions share nothing: %s.", self.backbone.why_rows)
        if self.device.type in rehearsal.DEVICE_TYPES:
            data = data_of(self.trainer)
            groups = (group for batch in data.train_dataloader().heaviest() for group in self._pack(batch))
            micros = (micro_batch(group, self.backbone.takes_trees) for group in chain(groups, [_FILLER]))
            largest = max(micros, key=lambda micro: len(micro.student))
            rehearsal.rehearse(self, largest, lambda micro: self._score(micro, 0.0, data.settings.max_tokens).loss)

    def on_validation_start(self) -> None:
        self._val_totals = Totals()
        if self.trainer.state.fn != "fit":
            self._verify()

    # Metrics.

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        totals = self._totals = self._totals.over_ranks(self.device)
        gradients = [parameter.grad for parameter in self.parameters() if parameter.grad is not None]
        norm = float(nn.utils.get_total_norm(gradients))
        # A float16 scaler expects some overflowing gradients, and skips those steps by itself.
        has_scaler = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        if totals.non_finite_ids or not (math.isfinite(norm) or has_scaler):
            raise totals.non_finite(
                f"The {'loss' if totals.non_finite_ids else 'gradient'} of step {self.global_step + 1}"
            )
        metrics = {"loss": self._loss(totals, self._denominator), **totals.learning(), "grad_norm": norm}
        self.step_metrics = _named("train", metrics | {"lr": float(optimizer.param_groups[0]["lr"])})

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.step_metrics |= _named("perf", self._totals.performance(time.perf_counter() - self._clock))
        self._totals = Totals()
        self._log(self.step_metrics)

    def on_validation_epoch_end(self) -> None:
        totals = self._val_totals.over_ranks(self.device)
        if totals.non_finite_ids:
            raise totals.non_finite("The validation loss")
        metrics = totals.learning()
        if tokens := metrics["ce_tokens" if self.imitate else "kl_tokens"]:
            metrics["loss"] = self._loss(totals, tokens)
        self.val_metrics = _named("val", metrics)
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
        self._start_clock()

    def on_train_epoch_start(self) -> None:
        self._start_clock()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._start_clock()

    def on_validation_end(self) -> None:
        self._start_clock()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        frozen.leave_out(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        frozen.put_back(self, checkpoint)


def _named(section: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{section}/{name}": value for name, value in metrics.items()}
