"""The method's loss, from hidden states.

    loss = (sum of CE over imitated tokens + lambda * sum of KL(teacher || student) over corrected tokens) / CE tokens

Shapes: T targets, K of them corrected, in M mistakes; C targets in a chunk; E hidden size; V vocabulary.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.batching.plan import EpochCounts
from rwx_lightning.learning.chunks import Term, imitation, log_probability, weighted_sum
from rwx_lightning.learning.per_token import Divergence, cross_entropy
from rwx_lightning.models.head import Head


def denominator(counts: EpochCounts, step: slice, steps_per_epoch: int, imitate: bool) -> float:
    """The shared denominator of the optimizer step that is made of the epoch's batches `step`."""
    if not imitate:
        return float(counts.kl_tokens[step].sum() or 1)
    if ce_tokens := counts.ce_tokens[step].sum():
        return float(ce_tokens)
    return float(counts.ce_tokens.sum() / steps_per_epoch)  # A step of corrections alone counts as an average one.


class Teaching(NamedTuple):
    """What the hinted teacher predicts for the corrected targets. Its logits are made a chunk at a time."""

    hidden: Tensor  # [K, E]
    head: Head


class Scores(NamedTuple):
    """A micro-batch's loss, and what the metrics need."""

    loss: Tensor
    logprob: Tensor  # [T] Of each recorded token, without a hint. Its negative is the CE.
    hinted_logprob: Tensor  # [K]
    kl: Tensor  # [K] Zero in a turn that the gate shuts out.
    passed: Tensor  # [M] Which mistakes the gate let through.


@dataclass(frozen=True)
class Loss:
    """The formula above, for one micro-batch."""

    kl_weight: float
    divergence: Divergence
    gate: bool

    def __call__(
        self, micro: MicroBatch, head: Head, student: Tensor, teaching: Teaching | None, scale: float
    ) -> Scores:
        """The loss's numerator times `scale`, from the student's [T, E]. Only corrected turns have a teaching."""
        teacher = teaching or Teaching(student[:0], head)
        device = student.device
        recorded = torch.as_tensor(micro.targets, dtype=torch.long, device=device)
        imitated = torch.as_tensor(np.flatnonzero(~micro.kl_mask), device=device)
        corrected = torch.as_tensor(np.flatnonzero(micro.kl_mask), device=device)
        hinted_logprob = torch.zeros(len(corrected), dtype=torch.float64, device=device)

        def divergence(chunk: slice, unhinted: Tensor) -> Tensor:
            with torch.no_grad():
                hinted = teacher.head(teacher.hidden[chunk]).log_softmax(-1)  # [C, V]
                hinted_logprob[chunk] = -cross_entropy(recorded[corrected[chunk]], hinted)
            return self.divergence(hinted, unhinted)

        passed = torch.ones(micro.mistakes, dtype=torch.bool, device=device)
        if self.gate and micro.mistakes:
            passed = _teacher_knows_better(micro, head, student[corrected], teacher, recorded[corrected])
        is_taught = passed[torch.as_tensor(micro.mistake_of, device=device)]  # [K]

        ce = imitation(recorded, imitated, torch.full((len(imitated),), scale, device=device))
        kl = Term(corrected, scale * self.kl_weight * is_taught, divergence)
        total = weighted_sum(head, student, recorded, [ce, kl])
        hinted_logprob = head.context.sum(hinted_logprob)  # Each rank has filled in its own chunks.
        return Scores(total.loss, total.logprob, hinted_logprob, total.costs[corrected] * is_taught, passed)


def _teacher_knows_better(
    micro: MicroBatch, head: Head, student: Tensor, teacher: Teaching, recorded: Tensor
) -> Tensor:
    """The gate: whether the teacher finds each mistake less likely than the student does. [K, E], [K] -> [M]

    Otherwise matching the teacher would train the mistake back in.
    """
    faulty = torch.as_tensor(np.flatnonzero(micro.faulty), device=student.device)
    hinted = log_probability(teacher.head, teacher.hidden[faulty], recorded[faulty])
    unhinted = log_probability(head, student[faulty], recorded[faulty])
    change = (hinted - unhinted).cpu().numpy()
    by_mistake = np.bincount(micro.mistake_of[micro.faulty], change, minlength=micro.mistakes)
    return torch.as_tensor(by_mistake < 0, device=student.device)
