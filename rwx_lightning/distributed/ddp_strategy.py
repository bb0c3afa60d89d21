"""Lightning's DDP strategy, with context parallelism."""

from functools import cached_property
from typing import Any

from lightning.pytorch.strategies import DDPStrategy

from rwx_lightning.distributed.context import ContextGroup


class SplitsContext:
    """A strategy under which each micro-batch is read by `context_parallel` ranks together."""

    context_parallel: int

    @cached_property
    def context(self) -> ContextGroup:
        """The ranks must be connected. The first use is a collective."""
        return ContextGroup.among_all_ranks(self.context_parallel)


class ContextDDPStrategy(SplitsContext, DDPStrategy):
    """Every rank holds the whole model. `options` are those of Lightning's `DDPStrategy`."""

    def __init__(self, context_parallel: int, **options: Any) -> None:
        super().__init__(**options)
        self.context_parallel = context_parallel
