"""Put a model in the state in which it is trained or scored exactly."""

import re
from typing import Any

import torch
from peft import PeftModel
from torch import nn

from rwx_lightning.models.families import text_decoder

_NOISE_RATE = re.compile(r"dropout|layerdrop|jitter")


def reachable_modules(model: Any) -> dict[str, nn.Module]:
    """Those that the loss has a gradient for: not a vision tower, nor a sparse attention's indexer."""
    base = model.get_base_model() if isinstance(model, PeftModel) else model
    parts = [part for part in (text_decoder(base), base.get_output_embeddings()) if part is not None]
    inside = {module for part in parts for module in part.modules()}
    has_towers = text_decoder(base) is not base.base_model
    return {
        name: module
        for name, module in model.named_modules()
        if (module in inside or not has_towers) and "indexer" not in name.split(".")
    }


def freeze_unreachable(model: nn.Module) -> None:
    """DDP would wait for their gradients."""
    reachable = {weight for module in reachable_modules(model).values() for weight in module.parameters(recurse=False)}
    for weight in set(model.parameters()) - reachable:
        weight.requires_grad_(False)


def keep_attention_cap(model: Any) -> None:
    """Transformers' SDPA route leaves out a cap on attention scores, which the model is trained and served with."""
    if getattr(model.config, "attn_logit_softcapping", None) and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation("eager")


def make_trainable(model: Any, precision: str) -> None:
    """Float32 trainable weights, and training mode (which activation checkpointing needs) without any noise."""
    freeze_unreachable(model)
    keep_attention_cap(model)
    for parameter in model.parameters():
        if parameter.dtype in (torch.bfloat16, torch.float16) and (parameter.requires_grad or precision == "32-true"):
            parameter.data = parameter.data.float()
    model.train()
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        if hasattr(module, "support_avx512bf16_for_cpu"):  # Or validation would repack 4-bit weights for inference.
            module.support_avx512bf16_for_cpu = False
        for name, value in vars(module).items():
            if isinstance(value, float) and _NOISE_RATE.search(name):
                setattr(module, name, 0.0)
