"""Run the head and an objective on a chunk of targets at a time, so that no full logits tensor exists.

Shapes: T targets, N of them in a term, C in a chunk; E hidden size; V vocabulary.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rwx_lightning.learning.per_token import cross_entropy
from rwx_lightning.models.head import Head

# Logits per chunk. On CPU small enough to stay near the cache; on a GPU enough to fill it.
_CPU_CHUNK = 8_000_000
_GPU_CHUNK = 2**27


class Term(NamedTuple):
    """One sum of a loss."""

    targets: Tensor  # [N] Which of the T it covers.
    weights: Tensor  # [N]
    objective: Callable[[slice, Tensor], Tensor]  # A chunk of the N, and the student's log-probabilities [C, V] -> [C]


class WeightedSum(NamedTuple):
    """A loss that is ready for its backward, and what was measured on the way."""

    loss: Tensor
    costs: Tensor  # [T] Each target's objective, before its weight.
    logprob: Tensor  # [T] Of each recorded token.


def logits_at_once(on_cpu: bool) -> int:
    return _CPU_CHUNK if on_cpu else _GPU_CHUNK


def _chunks(head: Head, hidden: Tensor, count: int) -> list[slice]:
    """Those that fall to this rank of its context group."""
    size = max(1, logits_at_once(hidden.is_cpu) // head.vocabulary)
    chunks = [slice(start, start + size) for start in range(0, count, size)]
    return chunks[head.context.rank :: head.context.size]


def _zeros(hidden: Tensor) -> Tensor:
    return hidden.new_zeros(len(hidden), dtype=torch.promote_types(hidden.dtype, torch.float32))


@torch.no_grad()
def log_probability(head: Head, hidden: Tensor, recorded: Tensor) -> Tensor:
    """Of each recorded token: [T, E], [T] -> [T]."""
    logprob = _zeros(hidden)
    for chunk in _chunks(head, hidden, len(hidden)):
        logprob[chunk] = -cross_entropy(recorded[chunk], head(hidden[chunk]).log_softmax(-1))
    return head.context.sum(logprob)


def imitation(recorded: Tensor, targets: Tensor, weights: Tensor) -> Term:
    """Cross-entropy on some of the `recorded` tokens."""
    return Term(targets, weights, lambda chunk, student: cross_entropy(recorded[targets[chunk]], student))


def weighted_sum(head: Head, hidden: Tensor, recorded: Tensor, terms: Sequence[Term]) -> WeightedSum:
    """The sum of every term's objective times its weights, from the student's [T, E]. No target is in two terms.

    Each chunk's gradient is taken at once, while its logits exist, so they are neither kept nor computed twice.
    """
    with_gradient = torch.is_grad_enabled()
    trained = [weight for weight in head.linear.parameters() if weight.requires_grad and with_gradient]
    d_hidden = torch.zeros_like(hidden)  # `d_x` is the gradient of the loss with respect to x.
    d_trained = [torch.zeros_like(weight) for weight in trained]
    costs = _zeros(hidden)
    logprob = _zeros(hidden)
    loss = costs.new_zeros(())

    for term in terms:
        for chunk in _chunks(head, hidden, len(term.targets)):
            targets = term.targets[chunk]
            states = hidden.detach()[targets].requires_grad_(with_gradient)  # [C, E]
            student = head(states).log_softmax(-1)  # [C, V]
            chunk_costs = term.objective(chunk, student)  # [C]
            chunk_loss = (term.weights[chunk] * chunk_costs).sum()

            loss += chunk_loss.detach()
            costs[targets] = chunk_costs.detach()
            logprob[targets] = -cross_entropy(recorded[targets], student.detach())
            if with_gradient:
                with torch.autocast(hidden.device.type, enabled=False):
                    d_states, *d_parts = torch.autograd.grad(chunk_loss, [states, *trained])
                d_hidden[targets] = d_states
                for total, part in zip(d_trained, d_parts, strict=True):
                    total += part
            del student  # Before the next chunk's logits are made.

    # Each rank has the gradient of its own chunks only. The sum's backward makes up for the average over the ranks.
    loss = _KnownGradient.apply(loss, [d_hidden, *d_trained], hidden, *trained)
    return WeightedSum(*map(head.context.sum, (loss, costs, logprob)))


class _KnownGradient(torch.autograd.Function):
    """Joins a loss to the graph, given its gradient with respect to each input."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * upstream for gradient in ctx.saved_tensors)
