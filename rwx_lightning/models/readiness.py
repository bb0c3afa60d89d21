"""Put a model in the state in which it is trained or scored exactly."""

from typing import Any

import torch
from peft import PeftModel
from torch import nn
from transformers import PreTrainedModel

from rwx_lightning.models import families
from rwx_lightning.workarounds.attention_implementation import attention_implementation
from rwx_lightning.workarounds.four_bit_layout import keep_four_bit_layout


def make_trainable(model: Any, precision: str) -> None:
    """Give the model float32 weights to train, and put it in training mode without that mode's noise."""
    freeze_unreachable(model)
    keep_attention_cap(model)
    keep_four_bit_layout(model)
    for weight in model.parameters():
        needs_32_bits = weight.requires_grad or precision == "32-true"
        if needs_32_bits and weight.dtype in (torch.bfloat16, torch.float16):
            weight.data = weight.data.float()
    model.train()  # Activation checkpointing works only in this mode.
    _turn_off_noise(model)


def without_peft_wrapper(model: PreTrainedModel | PeftModel) -> PreTrainedModel:
    """The Transformers model itself. Any LoRA layers are still in it."""
    if isinstance(model, PeftModel):
        return model.get_base_model()
    return model


def reachable_modules(model: Any) -> dict[str, nn.Module]:
    """The modules that the loss has a gradient for, by name. Those of a vision tower or an indexer are left out."""
    base = without_peft_wrapper(model)
    decoder = families.text_decoder(base)
    reachable = {name: module for name, module in model.named_modules() if not families.is_in_indexer(name)}
    has_towers = decoder is not base.base_model
    if not has_towers:
        return reachable

    text_modules = set(decoder.modules())
    head = base.get_output_embeddings()
    if head is not None:
        text_modules.update(head.modules())
    return {name: module for name, module in reachable.items() if module in text_modules}


def freeze_unreachable(model: nn.Module) -> None:
    """Freeze the weights that get no gradient, since DDP would wait for one."""
    reachable: set[nn.Parameter] = set()
    for module in reachable_modules(model).values():
        reachable.update(module.parameters(recurse=False))
    for weight in set(model.parameters()) - reachable:
        weight.requires_grad_(False)


def keep_attention_cap(model: Any) -> None:
    """Transformers' SDPA route leaves out a cap on attention scores, which the model is trained and served with."""
    if families.attention_cap(model.config) and attention_implementation(model.config) == "sdpa":
        model.set_attn_implementation("eager")


def _turn_off_noise(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if isinstance(value, float) and families.is_noise_rate(name):
                setattr(module, name, 0.0)
