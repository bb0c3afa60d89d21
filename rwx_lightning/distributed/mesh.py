"""How a run's processes are arranged, and what they ask of one another."""

from dataclasses import dataclass, field
from typing import Self

import torch
from lightning.pytorch import Trainer
from torch import Tensor, distributed

from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy


@dataclass(frozen=True)
class Mesh:
    """This process's place among the ranks of a run. The default is a process on its own.

    Every method is a collective: if one rank calls it, all must.
    """

    data_rank: int = 0  # Which share of each step this rank takes.
    data_parallel_size: int = 1  # How many shares a step is cut into.
    is_sharded: bool = False  # Whether FSDP spreads the weights over the ranks.
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @classmethod
    def of(cls, trainer: Trainer | None) -> Self:
        if trainer is None:
            return cls()
        return cls(
            data_rank=trainer.global_rank,
            data_parallel_size=trainer.world_size,
            is_sharded=isinstance(trainer.strategy, FSDP2Strategy),
            device=trainer.strategy.root_device,
        )

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that speaks for the run."""
        return self.data_rank == 0

    def from_every_rank[T](self, value: T) -> list[T]:
        """Each rank's `value`, in the order of the ranks."""
        values = [value] * self.data_parallel_size
        if self.data_parallel_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        total = tensor.clone()
        if self.data_parallel_size > 1:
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
