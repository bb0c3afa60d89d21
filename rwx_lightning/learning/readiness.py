"""What must hold of the model, the trainer and the data before the first step."""

import re
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from peft import PeftModel
from torch import nn

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.errors import InputError
from rwx_lightning.learning.backbone import Backbone, text_decoder
from rwx_lightning.learning.fsdp_strategy import FSDP2Strategy
from rwx_lightning.learning.sharding import from_every_rank
from rwx_lightning.settings.training import keeps_float32_weights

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


def make_ready(model: Any, trainer: Trainer) -> None:
    """Float32 trainable weights, and training mode (which activation checkpointing needs) without any noise."""
    strategy, precision = trainer.strategy, str(trainer.precision)
    is_known = isinstance(strategy, SingleDeviceStrategy | DDPStrategy | FSDP2Strategy)
    if not is_known or isinstance(strategy, DeepSpeedStrategy):
        raise InputError(
            f"trainer.strategy: {type(strategy).__name__} is not supported; "
            "use one device, ddp or rwx_lightning.FSDP2Strategy()."
        )
    if getattr(model, "is_quantized", False):
        if not (isinstance(model, PeftModel) and getattr(model, "is_loaded_in_4bit", False)):
            raise InputError("model.name: of quantised models, only LoRA on bitsandbytes' 4 bits can be trained.")
        if isinstance(strategy, FSDP2Strategy):
            raise InputError("trainer.strategy: a 4-bit base cannot be sharded; use trainer=ddp, or peft=lora.")
    try:
        keeps_float32_weights(precision)
    except ValueError as error:
        raise InputError(f"trainer.precision: {error}.") from None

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


def data_of(trainer: Trainer) -> SessionDataModule:
    """A loader passed on its own would not know its rank or epoch, and every rank would train on every session."""
    if not isinstance(data := getattr(trainer, "datamodule", None), SessionDataModule):
        raise InputError("The module needs the data module itself: pass datamodule=SessionDataModule(...).")
    return data


def check_data(data: SessionDataModule, backbone: Backbone, imitate: bool, pairs: bool, training: bool) -> None:
    if data.pairs != pairs:
        raise InputError("pairs: DPOModule needs SessionDataModule(pairs=True), and OPSDModule needs it false.")
    if (limit := backbone.position_limit) and data.store.longest_path > limit:
        raise InputError(
            f"data.max_length: a turn ends at token {data.store.longest_path:,}, hints included, but this model's "
            f"positions are fixed only up to {limit:,}; set a lower limit."
        )
    if data.store.largest_token >= backbone.head.vocabulary:
        raise InputError(
            f"model.name: the tokenizer gives id {data.store.largest_token:,}, but the model has only "
            f"{backbone.head.vocabulary:,} tokens; use the model's own tokenizer, or resize its embeddings."
        )
    identities = from_every_rank(data.state_dict()["identity"])
    if any(identity != identities[0] for identity in identities):
        raise InputError("data.path: the ranks read different sessions; give every node the same file and seed.")
    if training:
        data.require_targets(imitate)
