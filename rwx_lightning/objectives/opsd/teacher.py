"""A teacher that lags the student: its own copy of the trained weights, which with LoRA is only the adapter."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rwx_lightning.distributed.sharding import local, placed_like
from rwx_lightning.models.frozen import trained_weights


class LaggingTeacher:
    """An exponential moving average of the student. At a decay of 1 it stays frozen where training began."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self._model, self._decay = model, decay
        self.weights: dict[str, Tensor] = {}

    def place(self) -> None:
        """Put each weight where the student's is, starting from the student's if there is none yet."""
        self.weights = {
            name: placed_like(weight, self.weights[name]) if self.weights else weight.detach().clone()
            for name, weight in trained_weights(self._model).items()
        }

    def _pairs(self) -> list[tuple[Tensor, Tensor]]:
        students = trained_weights(self._model)
        return [(local(own), local(students[name].detach())) for name, own in self.weights.items()]

    def follow(self) -> None:
        if self._decay < 1:
            for own, student in self._pairs():
                own.lerp_(student, 1 - self._decay)

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """Lend the model the teacher's weights. Values are exchanged, not tensors, since FSDP keeps its shards."""
        self._exchange()
        try:
            yield
        finally:
            self._exchange()

    def _exchange(self) -> None:
        for own, student in self._pairs():
            held = student.clone()
            student.copy_(own)
            own.copy_(held)
        torch.clear_autocast_cache()
