"""Lightning's FSDP2 strategy, with checkpoints that open on any number of ranks and under any strategy."""

import ctypes
import platform
from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import Tensor
from torch.distributed import tensor as dtensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Replicate, Shard
from torch.optim import Optimizer

from rwx_lightning.distributed.ddp_strategy import SplitsContext
from rwx_lightning.distributed.sharded_checkpoints import ShardWriter, read_shards
from rwx_lightning.distributed.sharding import placed_like, whole
from rwx_lightning.workarounds.blank_checkpoint import distinct_tensors, save_blank
from rwx_lightning.workarounds.model_parallel_strategy import set_data_parallel_size

_M_MMAP_THRESHOLD = -3  # The number of this option of `mallopt`, from glibc's malloc.h.
_LARGE_BLOCK_BYTES = 2**20


class FSDP2Strategy(SplitsContext, ModelParallelStrategy):
    """Shards weights, gradients and optimizer state. A checkpoint resumes on any number of ranks.

    Args:
        timeout: How long a rank waits for the others.
        within_nodes: Shard over each node's ranks, so that every node holds one copy (HSDP), and not over all ranks.
        context_parallel: How many ranks read each micro-batch together.
    """

    def __init__(
        self, timeout: timedelta = timedelta(minutes=30), *, within_nodes: bool = False, context_parallel: int = 1
    ) -> None:
        super().__init__(tensor_parallel_size=1, timeout=timeout)
        self._within_nodes = within_nodes
        self.context_parallel = context_parallel

    @cached_property
    def weight_mesh(self) -> DeviceMesh:
        """The ranks must be connected. The first use is a collective."""
        if not self._within_nodes or self.num_nodes == 1:
            return self.device_mesh["data_parallel"]
        shape = (self.num_nodes, self.num_processes)
        return init_device_mesh(self.root_device.type, shape, mesh_dim_names=("copies", "shards"))

    def setup_environment(self) -> None:
        set_data_parallel_size(self, self.num_nodes * self.num_processes)
        if self.root_device.type == "cpu":
            _return_large_blocks_when_freed()
        super().setup_environment()

    @property
    def lightning_restore_optimizer(self) -> bool:
        """Have Lightning call `load_optimizer_state_dict`, which it does not for the parent class."""
        return True

    def lightning_module_state_dict(self) -> dict[str, Any]:
        """The weights, still sharded. `save_checkpoint` gathers them."""
        assert self.model is not None
        return self.model.state_dict(keep_vars=True)  # Tied weights stay one object, and are written once.

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return optimizer.state_dict()

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: str | Path, storage_options: Any = None) -> None:
        """As one file, like a single device's, unless `storage_options` is a `ShardWriter`."""
        if isinstance(storage_options, ShardWriter):
            storage_options.start(checkpoint, Path(filepath))
        else:
            self._save_as_one_file(checkpoint, Path(filepath))

    def _save_as_one_file(self, checkpoint: dict[str, Any], path: Path) -> None:
        """Rank 0 lays out the file, then fills it one gathered tensor at a time."""
        tensors = distinct_tensors(checkpoint)
        if not self.is_global_zero:
            for tensor in tensors:
                whole(tensor.detach())  # This sends rank 0 this rank's part.
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        offsets = save_blank(checkpoint, path)
        with path.open("r+b") as file:
            for tensor in tensors:
                file.seek(offsets[id(tensor)])
                file.write(_bytes_of(whole(tensor.detach())))

    def load_checkpoint(self, checkpoint_path: str | Path, weights_only: bool | None = None) -> dict[str, Any]:
        """No rank holds all of it: a folder is read in shards, and a file is mapped into memory."""
        if Path(checkpoint_path).is_dir():
            return read_shards(Path(checkpoint_path), self._empty_shard)
        checkpoint: dict[str, Any] = torch.load(checkpoint_path, "cpu", weights_only=True, mmap=True)
        return checkpoint

    def _empty_shard(self, like: Tensor) -> Tensor:
        """Cut as FSDP cuts a weight: by its first dimension, over the last dimension of the mesh."""
        placements = [*[Replicate()] * (self.weight_mesh.ndim - 1), Shard(0)]
        return dtensor.empty(like.shape, dtype=like.dtype, device_mesh=self.weight_mesh, placements=placements)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        with torch.no_grad():
            for name, tensor in self.lightning_module_state_dict().items():
                tensor.copy_(placed_like(tensor, checkpoint["state_dict"][name]))

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            weights = []  # The saved state is keyed by a weight's index in this list.
            for group in optimizer.param_groups:
                weights += group["params"]
            for index, state in saved["state"].items():
                _shard_state(state, weights[index])
            optimizer.load_state_dict(saved)


def _return_large_blocks_when_freed() -> None:
    """By default, glibc would keep each gathered layer in its heap after use, until they add up to the whole model."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.cpu().flatten().view(torch.uint8).numpy().data


def _shard_state(state: dict[str, Any], weight: Tensor) -> None:
    """Cut what an optimizer keeps for one weight, such as Adam's moments, as that weight is cut."""
    for name, value in state.items():
        if not isinstance(value, Tensor):
            continue
        if value.dim() == 0:  # A count of steps is the same on every rank. The copy lets go of the mapped file.
            state[name] = value.clone()
        else:
            state[name] = placed_like(weight, value)
