"""Checkpoints leave out frozen weights, which the model brings with it, and keep a fingerprint of them."""

import hashlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from rwx_lightning.distributed.sharding import whole
from rwx_lightning.errors import InputError


def trained_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def _frozen(module: nn.Module) -> dict[str, Tensor]:
    weights = module.named_parameters(remove_duplicate=False)
    return {name: weight for name, weight in weights if not weight.requires_grad}


def fingerprint(weights: Mapping[str, Tensor]) -> str:
    """Of a sample of each tensor, rounded so that the precision of the run does not change it.

    Quantised weights are left out, since devices round them differently.
    """
    samples = [
        whole(weight).flatten()[:: weight.numel() // 61 + 1].bfloat16().tolist()
        for weight in weights.values()
        if weight.is_floating_point()
    ]
    return hashlib.sha256(repr(samples).encode()).hexdigest()


def leave_out(module: nn.Module, checkpoint: dict[str, Any]) -> None:
    weights = _frozen(module)
    checkpoint["state_dict"] = {
        name: value
        for name, value in checkpoint["state_dict"].items()
        # A quantised weight's scales are stored under its name.
        if name not in weights and name.rpartition(".weight.")[0] + ".weight" not in weights
    }
    checkpoint["frozen_weights"] = fingerprint(weights)


def check_base(module: nn.Module, checkpoint: dict[str, Any]) -> None:
    if checkpoint["frozen_weights"] != fingerprint(_frozen(module)):
        raise InputError("model.name: the base weights differ from the checkpoint's; restore them, or start a new run.")


def put_back(module: nn.Module, checkpoint: dict[str, Any]) -> None:
    check_base(module, checkpoint)
    checkpoint["state_dict"] |= _frozen(module)
