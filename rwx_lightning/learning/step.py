"""The training step: a batch is packed into micro-batches, whose losses share one denominator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

from rwx_lightning.batching.batch import Batch
from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.learning.meter import Meter, Sums
from rwx_lightning.learning.shardable import ShardableModule
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.tokenizing.paths import FILLER, Segment


class HasLoss(Protocol):
    """What an objective makes of a micro-batch. The step needs only the loss, and hands the rest back to `sums`."""

    @property
    def loss(self) -> Tensor: ...


class SteppingModule[S: HasLoss](ShardableModule, ABC):
    """Runs the steps. An objective supplies the four abstract methods."""

    backbone: Backbone
    mesh: Mesh
    meter: Meter
    stepped = False  # Whether the latest batch ended an optimizer step.
    step_denominator = 1.0

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self.stepped = False
        window = self.trainer.accumulate_grad_batches
        first = batch_idx - batch_idx % window
        if batch_idx == first:
            self.zero_grad()
        batches_of_step = slice(first, min(first + window, self.trainer.num_training_batches))
        self.step_denominator = self.denominator(batch, batches_of_step)
        scale = self.mesh.data_parallel_size / self.step_denominator  # DDP and FSDP will average the shares.

        loss = torch.zeros((), device=self.device)
        for micro, is_filler, is_last in self.micro_batches(self.pack(batch)):
            scores = self.score(micro, 0.0 if is_filler else scale)
            self.reduce_across_nodes(is_last)
            if not is_last:  # The last backward is left to Lightning, and is the only one that DDP synchronises.
                with torch.autocast(self.device.type, enabled=False):
                    self.trainer.strategy.backward(scores.loss, None)
            if not is_filler:
                self.meter.step.add(micro, scores.loss, self.sums(micro, scores))
            loss = loss.detach() + scores.loss
        return loss * window  # Lightning will divide by it.

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        # Every turn is scored, whatever `pack` trains on, so that the runs of a sweep can be compared.
        groups = batch.pack(as_tree=self.backbone.takes_trees)
        for micro, is_filler, _ in self.micro_batches(groups):
            scores = self.score(micro, 1.0)
            if not is_filler:
                self.meter.validation.add(micro, scores.loss, self.sums(micro, scores))

    def micro_batches(self, groups: list[list[Segment]]) -> Iterator[tuple[MicroBatch, bool, bool]]:
        """Each group's micro-batch, whether it is a filler, and whether it is the last.

        Fillers count for nothing. They are added because DDP needs a backward from every rank, and FSDP equally many.
        """
        count = self.mesh.passes_in_step(max(1, len(groups)))
        padded = groups + [[FILLER]] * (count - len(groups))
        for number, segments in enumerate(padded, start=1):
            yield self.micro_batch(segments), number > len(groups), number == count

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self.backbone.fitted():
            super().backward(loss, *args, **kwargs)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
        """Lightning calls this after `training_step`, where it would erase the earlier micro-batches."""

    # What an objective supplies.

    @abstractmethod
    def denominator(self, batch: Batch, batches_of_step: slice) -> float:
        """What the loss is divided by, in the optimizer step that is made of these batches of the epoch."""

    @abstractmethod
    def score(self, micro: MicroBatch, scale: float) -> S:
        """Its `loss` is summed over the micro-batch, and multiplied by `scale`."""

    @abstractmethod
    def sums(self, micro: MicroBatch, scores: S) -> dict[str, float]:
        """What `metrics` needs, in a form that adds up over micro-batches and ranks."""

    @abstractmethod
    def metrics(self, sums: Sums, denominator: float | None = None) -> dict[str, float]:
        """The figures to log. A training step has a `denominator`, and a validation has none."""

    def pack(self, batch: Batch) -> list[list[Segment]]:
        """The turns to train on, in groups that each make one micro-batch."""
        return batch.pack(as_tree=self.backbone.takes_trees)

    def micro_batch(self, segments: list[Segment]) -> MicroBatch:
        return self.backbone.micro_batch(segments)
