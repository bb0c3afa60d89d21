"""Lightning's FSDP2 strategy, with the same one-file checkpoints as a single device writes."""

import ctypes
import platform
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.types import _PATH
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from rwx_lightning.distributed.sharding import placed_like, whole

_M_MMAP_THRESHOLD = -3


class FSDP2Strategy(ModelParallelStrategy):
    """Shards weights, gradients and optimizer state over all ranks. A checkpoint resumes on any number of them."""

    def __init__(self, timeout: timedelta = timedelta(minutes=30)) -> None:
        super().__init__(tensor_parallel_size=1, timeout=timeout)

    def setup_environment(self) -> None:
        self._data_parallel_size = self.num_nodes * self.num_processes
        if self.root_device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**20)  # Or freed layers stay in the heap, and add up.
        super().setup_environment()

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def lightning_module_state_dict(self) -> dict[str, Any]:
        assert self.model is not None
        return self.model.state_dict(keep_vars=True)  # Tied weights stay one object, and are written once.

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return optimizer.state_dict()

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: _PATH, storage_options: Any = None) -> None:
        """Rank 0 lays out the file, then fills it one gathered tensor at a time."""
        tensors = _distinct_tensors(checkpoint)
        if not self.is_global_zero:
            for tensor in tensors:
                whole(tensor.detach())
            return
        path = Path(filepath)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FakeTensorMode():
            blanks = {id(tensor): torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in tensors}
        with torch.serialization.skip_data(materialize_fake_tensors=True):
            torch.save(tree_map_only(Tensor, lambda tensor: blanks[id(tensor)], checkpoint), path)
        with FakeTensorMode():
            laid_out = torch.load(path, weights_only=True)
        places = dict(zip(map(id, tree_leaves(checkpoint)), tree_leaves(laid_out), strict=True))
        with path.open("r+b") as file:
            for tensor in tensors:
                file.seek(places[id(tensor)].untyped_storage()._checkpoint_offset)
                file.write(whole(tensor.detach()).cpu().flatten().view(torch.uint8).numpy().data)

    def load_checkpoint(self, checkpoint_path: _PATH, weights_only: bool | None = None) -> dict[str, Any]:
        checkpoint: dict[str, Any] = torch.load(checkpoint_path, "cpu", weights_only=True, mmap=True)
        return checkpoint

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        with torch.no_grad():
            for name, tensor in self.lightning_module_state_dict().items():
                tensor.copy_(placed_like(tensor, checkpoint["state_dict"][name]))

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            for index, state in saved["state"].items():
                for name, value in state.items():
                    if isinstance(value, Tensor):
                        state[name] = placed_like(weights[index], value) if value.dim() else value.clone()
            optimizer.load_state_dict(saved)


def _distinct_tensors(checkpoint: dict[str, Any]) -> list[Tensor]:
    return list({id(leaf): leaf for leaf in tree_leaves(checkpoint) if isinstance(leaf, Tensor)}.values())
