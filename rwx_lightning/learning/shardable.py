"""A Lightning module whose model FSDP2 may shard."""

from collections.abc import Callable

import torch
from lightning.pytorch import LightningModule
from torch.distributed.fsdp import FSDPModule, register_fsdp_forward_method

from rwx_lightning.distributed import sharding
from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy


class ShardableModule(LightningModule):
    """Under FSDP2 each layer gathers its own weights. The embedding and the head are gathered by this module."""

    def configure_model(self) -> None:
        strategy = self.trainer.strategy
        is_sharded_already = isinstance(self, FSDPModule)
        if isinstance(strategy, FSDP2Strategy) and not is_sharded_already:
            sharding.shard(self, strategy.weight_mesh, self.trainer.precision == "bf16-mixed")
            register_fsdp_forward_method(self, "_as_fsdp_forward")

    def reduce_across_nodes(self, in_next_backward: bool) -> None:
        """When weights are sharded within nodes, gradients can add up in each node until a step's last backward."""
        if isinstance(self, FSDPModule):
            self.set_requires_all_reduce(in_next_backward)

    def with_whole_head[T](self, work: Callable[[], T]) -> T:
        """Run `work` with the embedding and the head whole. FSDP reduces their gradients in the backward."""
        result = self._as_fsdp_forward(work)
        if isinstance(self, FSDPModule) and not torch.is_grad_enabled():
            self.reshard()  # No backward will come to free them.
        return result

    def _as_fsdp_forward[T](self, work: Callable[[], T]) -> T:
        """FSDP wraps this method as it does a `forward`."""
        return work()
