"""Checkpoints leave out frozen weights, which the model brings with it, and keep a fingerprint of them."""

import hashlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from rwx_lightning.distributed.sharding import whole
from rwx_lightning.errors import InputError

# Checkpoints store fingerprints, so changing this would keep existing runs from resuming.
_SAMPLES_PER_TENSOR = 61


def trained_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def _frozen_weights(module: nn.Module) -> dict[str, Tensor]:
    """A tied weight is listed under each of its names, as it is in a state dict."""
    weights = module.named_parameters(remove_duplicate=False)
    return {name: weight for name, weight in weights if not weight.requires_grad}


def fingerprint(weights: Mapping[str, Tensor]) -> str:
    """Hash a sample of each tensor, rounded to bfloat16 so that the precision of the run does not change the hash.

    Quantised weights are left out, since devices round them differently.
    """
    samples = []
    for weight in weights.values():
        if weight.is_floating_point():
            stride = weight.numel() // _SAMPLES_PER_TENSOR + 1
            samples.append(whole(weight).flatten()[::stride].bfloat16().tolist())
    return hashlib.sha256(repr(samples).encode()).hexdigest()


def leave_out(module: nn.Module, checkpoint: dict[str, Any]) -> None:
    """Replace the frozen weights in a checkpoint that is about to be saved with their fingerprint."""
    frozen = _frozen_weights(module)

    def is_frozen(name: str) -> bool:
        # A quantised weight's scales are stored under its name, such as `q_proj.weight.absmax`.
        layer_name, _, _ = name.rpartition(".weight.")
        return name in frozen or f"{layer_name}.weight" in frozen

    checkpoint["state_dict"] = {name: value for name, value in checkpoint["state_dict"].items() if not is_frozen(name)}
    checkpoint["frozen_weights"] = fingerprint(frozen)


def check_base(module: nn.Module, checkpoint: dict[str, Any]) -> None:
    if checkpoint["frozen_weights"] != fingerprint(_frozen_weights(module)):
        raise InputError("model.name: the base weights differ from the checkpoint's; restore them, or start a new run.")


def put_back(module: nn.Module, checkpoint: dict[str, Any]) -> None:
    """Complete a checkpoint that is about to be loaded with the module's frozen weights."""
    check_base(module, checkpoint)
    checkpoint["state_dict"] |= _frozen_weights(module)
