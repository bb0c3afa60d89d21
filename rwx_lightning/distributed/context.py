"""Context parallelism: several ranks read one tree, each holding a run of its tokens.

Only attention needs the other tokens. Around it the ranks exchange tokens for heads, so that each attends over the
whole tree with its share of the heads, and the kernels stay as they are:

                 outside attention            in attention
    rank 0       tokens 0-3, heads a b c d    tokens 0-7, heads a b
    rank 1       tokens 4-7, heads a b c d    tokens 0-7, heads c d

Shapes: P ranks in the group; F tokens, of which a rank holds f; H heads, D head size.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.functional import pad

from rwx_lightning.errors import InputError


def require_whole_groups(ranks: int, size: int) -> None:
    if size < 1 or ranks % size:
        raise InputError(
            f"trainer.context_parallel: {size} does not divide the number of ranks, {ranks}; "
            "change it, or trainer.devices."
        )


@dataclass(frozen=True)
class ContextGroup:
    """The ranks that read the same micro-batches. The default is a rank on its own, for which nothing is exchanged.

    A method that takes or returns a tensor of other ranks' tokens is a collective.
    """

    rank: int = 0
    size: int = 1
    processes: distributed.ProcessGroup | None = None

    @classmethod
    def among_all_ranks(cls, size: int) -> Self:
        """Neighbouring ranks make a group, so that it lies within a node wherever it can."""
        require_whole_groups(distributed.get_world_size(), size)
        if size == 1:
            return cls()
        processes, _ = distributed.new_subgroups(size)
        return cls(distributed.get_rank() % size, size, processes)

    def run_length(self, tokens: int) -> int:
        """f. The runs are equal, so the last ones end in padding."""
        return math.ceil(tokens / self.size)

    def own_run(self, per_token: np.ndarray) -> np.ndarray:
        """[F] -> [f]"""
        length = self.run_length(len(per_token))
        padded = np.pad(per_token, (0, length * self.size - len(per_token)))
        return padded[self.rank * length : (self.rank + 1) * length]

    def own_heads(self, per_head: Tensor) -> Tensor:
        """[H] -> [H / P]"""
        return per_head.chunk(self.size)[self.rank]

    def to_own_heads(self, states: Tensor, tokens: int) -> Tensor:
        """[1, H, f, D] -> [1, H / P, F, D]"""
        if self.size == 1:
            return states
        # With too few key/value heads to go round, each is sent to all the ranks whose query heads use it.
        copies = self.size // math.gcd(self.size, states.shape[1])
        if copies > 1:
            states = states.repeat_interleave(copies, dim=1)
        by_receiver = states[0].unflatten(0, (self.size, -1)).transpose(1, 2)  # [P, f, H / P, D]
        by_sender: Tensor = _Exchange.apply(by_receiver, self.processes)
        return by_sender.flatten(0, 1)[None, :tokens].transpose(1, 2)

    def to_own_tokens(self, states: Tensor) -> Tensor:
        """[1, F, H / P, D] -> [1, f, H, D]"""
        if self.size == 1:
            return states
        padding = -states.shape[1] % self.size
        by_receiver = pad(states[0], (0, 0, 0, 0, 0, padding)).unflatten(0, (self.size, -1))  # [P, f, H / P, D]
        by_sender: Tensor = _Exchange.apply(by_receiver, self.processes)
        return by_sender.transpose(0, 1).flatten(1, 2)[None]

    def all_tokens(self, states: Tensor, tokens: int) -> Tensor:
        """[1, f, ...] -> [1, F, ...], with no gradient."""
        if self.size == 1:
            return states
        gathered = states.new_empty(self.size * states.shape[1], *states.shape[2:])
        distributed.all_gather(list(gathered.chunk(self.size)), states[0].detach().contiguous(), self.processes)
        return gathered[None, :tokens]

    def sum(self, tensor: Tensor) -> Tensor:
        """Over the group's ranks."""
        if self.size == 1:
            return tensor
        total: Tensor = _Sum.apply(tensor, self.processes)
        return total


ALONE = ContextGroup()


class _Exchange(torch.autograd.Function):
    """Row i of rank j becomes row j of rank i. The gradient goes back the same way."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, processes: distributed.ProcessGroup) -> Tensor:
        ctx.processes = processes
        sent = rows.contiguous()
        received = torch.empty_like(sent)
        distributed.all_to_all_single(received, sent, group=processes)
        return received

    @staticmethod
    def backward(ctx: Any, d_received: Tensor) -> tuple[Tensor, None]:
        return _Exchange.apply(d_received, ctx.processes), None


class _Sum(torch.autograd.Function):
    """Every rank uses the total, so the gradient is a sum over the ranks too."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, processes: distributed.ProcessGroup) -> Tensor:
        ctx.processes = processes
        total = part.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=processes)
        return total

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(d_total, ctx.processes), None
