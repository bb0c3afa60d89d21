"""What one token costs. Each function is pure, and autograd differentiates it: to change the update, change it here.

Shapes: C tokens, V vocabulary. `student` and `teacher` are log-probabilities, [C, V], and each function returns [C].
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Divergence = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(recorded: Tensor, student: Tensor) -> Tensor:
    """`recorded` is the ids of the tokens that were written: [C]."""
    return -student.gather(-1, recorded[:, None])[:, 0]


def forward_kl(teacher: Tensor, student: Tensor) -> Tensor:
    """KL(teacher || student): the student must cover all that the teacher would write."""
    return (teacher.exp() * (teacher - student)).sum(-1)


def reverse_kl(teacher: Tensor, student: Tensor) -> Tensor:
    """KL(student || teacher): the student must avoid all that the teacher would not write."""
    return forward_kl(student, teacher)


def jensen_shannon(teacher: Tensor, student: Tensor) -> Tensor:
    mixture = torch.logaddexp(teacher, student) - math.log(2)
    return (forward_kl(teacher, mixture) + forward_kl(student, mixture)) / 2


DIVERGENCES: dict[str, Divergence] = {"forward": forward_kl, "reverse": reverse_kl, "jsd": jensen_shannon}
