"""FSDP2: shard a model layer by layer, and handle tensors that may be shards."""

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

# The attribute in which a hollow weight carries its real values, from `defer` to `shard`.
_DEFERRED_VALUES = "stored_shard"


def whole(tensor: Tensor) -> Tensor:
    """The full tensor. If it is sharded, this gathers it, and so every rank must call this."""
    if isinstance(tensor, DTensor):
        return tensor.full_tensor()
    return tensor


def local(tensor: Tensor) -> Tensor:
    """The part of the tensor that this rank holds."""
    if isinstance(tensor, DTensor):
        return tensor.to_local()
    return tensor


def placed_like(like: Tensor, tensor: Tensor) -> Tensor:
    """`tensor` on the device of `like` and, if that is sharded, cut to this rank's part."""
    if isinstance(like, DTensor) and not isinstance(tensor, DTensor):
        # With no source rank, each rank cuts its own copy and nothing is sent.
        sharded = distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)
        return sharded.clone()  # A view would keep the whole tensor alive.
    return tensor.to(like.device)


def hollow_like(tensor: Tensor) -> Tensor:
    """Zeros of the same shape and dtype, which take the memory of one element."""
    return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)


def defer(placeholder: nn.Parameter, stored: Tensor) -> None:
    """Leave a weight hollow for now, and have `shard` fill it from `stored`, which is spread over the ranks."""
    placeholder.data = hollow_like(stored)
    setattr(placeholder, _DEFERRED_VALUES, stored)


def stored_values(weight: Tensor) -> Tensor:
    """All of a weight's values, even if it is hollow for now. Every rank must call this."""
    return whole(vars(weight).get(_DEFERRED_VALUES, weight))


def shard(root: nn.Module, mesh: DeviceMesh, in_bf16: bool) -> None:
    """Shard `root` in place. Each layer is gathered only while it runs.

    The other weights, with the embedding and the head, are whole for the length of a call of `root`.
    """
    # FSDP does the casting, since autocast's 16-bit copies would be saved for the backward and add up to a whole model.
    layer_policy = MixedPrecisionPolicy(
        param_dtype=torch.bfloat16 if in_bf16 else None, reduce_dtype=torch.float32, cast_forward_inputs=False
    )
    layers = [module for module in root.modules() if isinstance(module, GradientCheckpointingLayer)]
    for layer in reversed(layers):  # FSDP needs a nested layer to be sharded before the one that holds it.
        _fill_deferred(layer)
        fully_shard(layer, mesh=mesh, mp_policy=layer_policy)
    _fill_deferred(root)
    fully_shard(root, mesh=mesh, mp_policy=MixedPrecisionPolicy())


def _fill_deferred(module: nn.Module) -> None:
    for weight in module.parameters():
        if _DEFERRED_VALUES in vars(weight):
            weight.data = whole(vars(weight).pop(_DEFERRED_VALUES))
