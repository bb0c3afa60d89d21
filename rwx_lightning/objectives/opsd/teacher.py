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
        self._model = model
        self._decay = decay
        self.weights: dict[str, Tensor] = {}

    def place(self) -> None:
        """Put each weight where the student's is, starting from the student's if there is none yet."""
        students = trained_weights(self._model)
        if self.weights:
            self.weights = {name: placed_like(student, self.weights[name]) for name, student in students.items()}
        else:
            self.weights = {name: student.detach().clone() for name, student in students.items()}

    def follow(self) -> None:
        """Move towards the student, after an update."""
        if self._decay < 1:
            for teacher, student in self._beside_the_student():
                teacher.lerp_(student, 1 - self._decay)

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """Lend the model the teacher's weights. Values are exchanged, not tensors, since FSDP keeps its shards."""
        self._exchange()
        try:
            yield
        finally:
            self._exchange()

    def _exchange(self) -> None:
        for teacher, student in self._beside_the_student():
            held = student.clone()
            student.copy_(teacher)
            teacher.copy_(held)
        torch.clear_autocast_cache()

    def _beside_the_student(self) -> list[tuple[Tensor, Tensor]]:
        """This rank's part of each of the teacher's weights, and of the student's."""
        students = trained_weights(self._model)
        return [(local(teacher), local(students[name].detach())) for name, teacher in self.weights.items()]
