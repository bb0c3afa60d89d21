"""FSDP2: shard a model layer by layer, and handle tensors that may be shards."""

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

_STORED = "stored_shard"


def whole(tensor: Tensor) -> Tensor:
    """Every rank must call this for a shard."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def placed_like(like: Tensor, tensor: Tensor) -> Tensor:
    """`tensor` on the device of `like` and, if that is a shard, cut to this rank's part."""
    if isinstance(like, DTensor) and not isinstance(tensor, DTensor):
        return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None).clone()
    return tensor.to(like.device)


def defer(placeholder: nn.Parameter, stored: Tensor) -> None:
    """Have `shard` fill a weight that takes no memory yet from `stored`, which is spread over the ranks."""
    placeholder.data = torch.zeros((), dtype=stored.dtype).expand(stored.shape)
    setattr(placeholder, _STORED, stored)


def shard(root: nn.Module, mesh: DeviceMesh, in_bf16: bool) -> None:
    """One group for each layer. The rest, with the embedding and the head, is whole during a call of `root`."""
    # Autocast's own 16-bit copies would be saved for the backward, and add up to the whole model.
    policy = MixedPrecisionPolicy(torch.bfloat16 if in_bf16 else None, torch.float32, cast_forward_inputs=False)
    layers = [module for module in root.modules() if isinstance(module, GradientCheckpointingLayer)]
    for unit in [*reversed(layers), root]:
        for weight in unit.parameters():
            if _STORED in vars(weight):
                weight.data = whole(vars(weight).pop(_STORED))
        fully_shard(unit, mesh=mesh, mp_policy=MixedPrecisionPolicy() if unit is root else policy)
