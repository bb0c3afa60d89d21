"""A faster forward for LoRA layers: it adds the two terms in place, where PEFT makes three more passes over the output.

Shapes: N tokens, I inputs, O outputs, R rank.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn


def plain_layers(model: nn.Module) -> list[lora.Linear]:
    """The layers that `fused_lora` can take. DoRA, quantised bases and the like keep PEFT's forward."""
    return [layer for layer in model.modules() if type(layer) is lora.Linear and _is_plain(layer)]


@contextmanager
def fused_lora(layers: list[lora.Linear]) -> Iterator[None]:
    """Give the layers the faster forward within this block."""
    for layer in layers:
        layer.forward = partial(_fused_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _is_plain(layer: lora.Linear) -> bool:
    """Whether the layer is one ordinary adapter, switched on, over a frozen `nn.Linear`."""
    base = layer.base_layer
    if type(base) is not nn.Linear or any(weight.requires_grad for weight in base.parameters()):
        return False
    adapter_names = list(layer.lora_A)
    if len(adapter_names) != 1 or adapter_names != layer.active_adapters:
        return False
    if layer.lora_variant or any(layer.lora_bias.values()):
        return False
    if layer.merged or layer.disable_adapters:
        return False
    return "forward" not in vars(layer)  # If it is, something else has already replaced the forward.


def _fused_forward(layer: lora.Linear, inputs: Tensor) -> Tensor:
    (adapter_name,) = layer.active_adapters
    base = layer.base_layer
    lora_a = layer.lora_A[adapter_name].weight  # [R, I]
    lora_b = layer.lora_B[adapter_name].weight * layer.scaling[adapter_name]  # [O, R]

    # Autocast does not reach in-place products, so the operands are cast here.
    dtype = inputs.dtype
    if torch.is_autocast_enabled(inputs.device.type):
        dtype = torch.get_autocast_dtype(inputs.device.type)
    bias = None if base.bias is None else base.bias.to(dtype)
    return _lora_linear(inputs.to(dtype), base.weight.to(dtype), bias, lora_a.to(dtype), lora_b.to(dtype))


def _lora_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, lora_a: Tensor, lora_b: Tensor) -> Tensor:
    """[..., I], [O, I], [O], [R, I], [O, R] -> [..., O]"""
    rows = inputs.flatten(0, -2)  # [N, I]
    output: Tensor = _LoraLinear.apply(rows, weight, bias, lora_a, lora_b)
    _add_frozen_term(output, rows, weight)
    return output.unflatten(0, inputs.shape[:-1])


def _add_frozen_term(output: Tensor, rows: Tensor, weight: Tensor) -> None:
    """This goes last, for two reasons.

    Added to a product already rounded to 16 bits, the adapter's small term would be rounded away. And activation
    checkpointing stops once all is saved for the backward, so it never repeats this product for a layer's last matrix.
    """
    output.detach().addmm_(rows.detach(), weight.T)


class _LoraLinear(torch.autograd.Function):
    """`rows @ (weight + lora_b @ lora_a).T + bias`, where `weight` and `bias` are frozen.

    The backward is that of the whole. The forward leaves the term of `weight` to `_add_frozen_term`.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, lora_a: Tensor, lora_b: Tensor) -> Tensor:
        """[N, I], [O, I], [O], [R, I], [O, R] -> [N, O]"""
        low_rank = rows @ lora_a.T  # [N, R]
        ctx.save_for_backward(rows, weight, lora_a, lora_b, low_rank)
        return nn.functional.linear(low_rank, lora_b, bias)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, lora_a, lora_b, low_rank = ctx.saved_tensors
        d_low_rank = d_output @ lora_b  # [N, R]
        d_rows = None
        if ctx.needs_input_grad[0]:
            d_rows = d_output @ weight  # [N, I]
            d_rows.addmm_(d_low_rank, lora_a)
        d_lora_a = d_low_rank.T @ rows  # [R, I]
        d_lora_b = d_output.T @ low_rank  # [O, R]
        return d_rows, None, None, d_lora_a, d_lora_b
