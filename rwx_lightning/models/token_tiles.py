"""Run the parts of a layer that treat each token on its own a tile of tokens at a time.

An MLP's activations are most of a layer's. In tiles, only its input is kept, and the backward computes each tile again.
That is the recomputation that activation checkpointing makes anyway, since it stops once the input is saved.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# Tokens in a tile: enough for a matrix product to run at the device's full rate.
CPU_TILE = 512
GPU_TILE = 4096


def tile_size(on_cpu: bool) -> int:
    return CPU_TILE if on_cpu else GPU_TILE


@contextmanager
def in_tiles(parts: Sequence[nn.Module], beyond: int) -> Iterator[None]:
    """Within this block, the parts tile any input of more than `beyond` tokens."""
    for part in parts:
        part.forward = partial(_tiled_forward, part, beyond)
    try:
        yield
    finally:
        for part in parts:
            del part.forward


def _tiled_forward(part: nn.Module, beyond: int, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(part).forward, part)
    takes_one_tensor = len(args) == 1 and not kwargs
    if not takes_one_tensor or max(args[0].shape[:-1]) <= max(beyond, tile_size(args[0].is_cpu)):
        return forward(*args, **kwargs)

    (inputs,) = args
    trained = [weight for weight in part.parameters() if weight.requires_grad]
    output = _Tiled.apply(forward, inputs, *trained)
    with torch.no_grad(), _autocast_as_now(inputs)():
        for tile, output_tile in _tiles(inputs, output.detach()):
            result = forward(tile)
            output_tile.copy_(_hidden_of(result))
    if isinstance(result, tuple):  # A router's scores follow. The layer drops them, so those of one tile will do.
        return output, *result[1:]
    return output


class _Tiled(torch.autograd.Function):
    """The backward of `forward`, whose output has its input's shape. That output is left for the caller to fill."""

    @staticmethod
    def forward(ctx: Any, forward: Callable[[Tensor], Any], inputs: Tensor, *trained: Tensor) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.forward = forward
        ctx.trained = trained
        ctx.autocast = _autocast_as_now(inputs)
        return torch.empty_like(inputs)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,) = ctx.saved_tensors
        d_inputs = torch.empty_like(inputs)
        d_trained = [
            torch.zeros_like(weight, dtype=torch.promote_types(weight.dtype, torch.float32)) for weight in ctx.trained
        ]
        for tile, d_output_tile, d_tile in _tiles(inputs.detach(), d_output, d_inputs):
            tile.requires_grad_()
            with torch.enable_grad(), ctx.autocast():
                output = _hidden_of(ctx.forward(tile)).to(d_output.dtype)
            d_of_tile, *d_parts = torch.autograd.grad(output, [tile, *ctx.trained], d_output_tile, allow_unused=True)
            d_tile.copy_(d_of_tile)
            for total, part in zip(d_trained, d_parts, strict=True):
                if part is not None:  # An expert may get no token of this tile.
                    total += part
        return None, d_inputs, *d_trained


def _tiles(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Views of tensors of one shape, side by side. The longest of the leading dimensions is that of the tokens."""
    leading = tensors[0].shape[:-1]
    dim = leading.index(max(leading))
    return zip(*(tensor.split(tile_size(tensor.is_cpu), dim) for tensor in tensors), strict=True)


def _hidden_of(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else result


def _autocast_as_now(inputs: Tensor) -> Callable[[], torch.autocast]:
    """It has no cache, which would keep a cast copy of every tile."""
    device = inputs.device.type
    dtype = torch.get_autocast_dtype(device)
    return partial(torch.autocast, device, dtype, enabled=torch.is_autocast_enabled(device), cache_enabled=False)
