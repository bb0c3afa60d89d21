"""How a run's processes are arranged, and what they ask of one another.

A step is cut into shares, and each share goes to one context group. With `context_parallel=2`:

    rank            0  1  2  3
    data_rank       0  0  1  1
    context.rank    0  1  0  1
"""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from lightning.pytorch import Trainer
from torch import Tensor, distributed

from rwx_lightning.distributed.context import ALONE, ContextGroup
from rwx_lightning.distributed.ddp_strategy import SplitsContext
from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy


@dataclass(frozen=True)
class Mesh:
    """This process's place among the ranks of a run. The default is a process on its own.

    The methods that ask the other ranks are collectives: if one rank calls one, all must.
    """

    rank: int = 0
    size: int = 1
    context: ContextGroup = ALONE
    is_sharded: bool = False  # Whether FSDP spreads the weights over the ranks.
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @classmethod
    def of(cls, trainer: Trainer | None) -> Self:
        if trainer is None:
            return cls()
        strategy = trainer.strategy
        return cls(
            rank=trainer.global_rank,
            size=trainer.world_size,
            context=strategy.context if isinstance(strategy, SplitsContext) else ALONE,
            is_sharded=isinstance(strategy, FSDP2Strategy),
            device=strategy.root_device,
        )

    @property
    def data_rank(self) -> int:
        """Which share of each step this rank takes."""
        return self.rank // self.context.size

    @property
    def data_parallel_size(self) -> int:
        """How many shares a step is cut into."""
        return self.size // self.context.size

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that speaks for the run."""
        return self.rank == 0

    @property
    def meets_in_layers(self) -> bool:
        """Whether the ranks wait for one another inside a pass."""
        return self.is_sharded or self.context.size > 1

    def unsplit(self) -> Self:
        """The same ranks, each with a share of its own."""
        return replace(self, context=ALONE)

    def from_every_rank[T](self, value: T) -> list[T]:
        """Each rank's `value`, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_every_share[T](self, value: T) -> list[T]:
        """Like `from_every_rank`, for what all ranks of a context group have alike. It is counted once."""
        sent = [value] if self.context.rank == 0 else []
        return [value for of_rank in self.from_every_rank(sent) for value in of_rank]

    def sum_over_shares(self, tensor: Tensor) -> Tensor:
        total = tensor * (self.context.rank == 0)
        if self.size > 1:
            distributed.all_reduce(total)
        return total

    def passes_in_step(self, passes: int) -> int:
        """How many passes through the model this rank must make, when it needs `passes` itself.

        Sharded weights are gathered in every pass, so all ranks make as many as the busiest.
        """
        if not self.is_sharded:
            return passes
        most = torch.tensor(passes, dtype=torch.int64, device=self.device)
        distributed.all_reduce(most, distributed.ReduceOp.MAX)
        return int(most)
