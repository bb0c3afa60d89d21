"""LoRA layers that add their low-rank term in place, where PEFT makes three more passes over the output.

Shapes: N tokens, I inputs, O outputs, R rank.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn


class _LoraLinear(torch.autograd.Function):
    """`x @ (weight + b @ a).T + bias`, for frozen [O, I] `weight`, [R, I] `a` and [O, R] `b`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
        low_rank = x.flatten(0, -2) @ a.T  # [N, R]
        # The small term goes first. Added to a product already rounded to 16 bits, it would be rounded away.
        output = nn.functional.linear(low_rank.view(*x.shape[:-1], -1), b, bias)
        output.view(-1, len(b)).addmm_(x.flatten(0, -2), weight.T)
        ctx.save_for_backward(x, weight, a, b, low_rank)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, a, b, low_rank = ctx.saved_tensors
        grad = grad.flatten(0, -2)
        d_low_rank = grad @ b
        d_x = (grad @ weight).addmm_(d_low_rank, a).view(x.shape) if ctx.needs_input_grad[0] else None
        return d_x, None, None, d_low_rank.T @ x.flatten(0, -2), grad.T @ low_rank


def _forward(layer: lora.Linear, x: Tensor) -> Tensor:
    (name,), base, device = layer.active_adapters, layer.base_layer, x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    operands = x, base.weight, base.bias, layer.lora_A[name].weight, layer.lora_B[name].weight * layer.scaling[name]
    output: Tensor = _LoraLinear.apply(*(None if operand is None else operand.to(dtype) for operand in operands))
    return output


def _is_plain(layer: lora.Linear) -> bool:
    """One ordinary adapter on a frozen `nn.Linear`. DoRA, quantised bases and the like keep PEFT's forward."""
    return (
        type(layer.base_layer) is nn.Linear
        and not any(weight.requires_grad for weight in layer.base_layer.parameters())
        and len(layer.lora_A) == 1
        and list(layer.lora_A) == layer.active_adapters
        and not (layer.lora_variant or layer.merged or layer.disable_adapters or any(layer.lora_bias.values()))
        and "forward" not in vars(layer)
    )


def plain_layers(model: nn.Module) -> list[lora.Linear]:
    return [layer for layer in model.modules() if type(layer) is lora.Linear and _is_plain(layer)]


@contextmanager
def fused_lora(layers: list[lora.Linear]) -> Iterator[None]:
    for layer in layers:
        layer.forward = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
