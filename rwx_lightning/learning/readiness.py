"""What must hold of the model, the trainer and the data before the first step."""

import re

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import nn

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.errors import InputError
from rwx_lightning.learning.backbone import Backbone
from rwx_lightning.settings import keeps_float32_weights

_NOISE_RATE = re.compile(r"dropout|layerdrop|jitter")


def make_ready(model: nn.Module, trainer: Trainer) -> None:
    """Float32 trainable weights, and training mode (which activation checkpointing needs) without any noise."""
    strategy, precision = trainer.strategy, str(trainer.precision)
    if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
        raise InputError(f"trainer.strategy: {type(strategy).__name__} is not supported; use one device or ddp.")
    try:
        keeps_float32_weights(precision)
    except ValueError as error:
        raise InputError(f"trainer.precision: {error}.") from None

    for parameter in model.parameters():
        if parameter.dtype in (torch.bfloat16, torch.float16) and (parameter.requires_grad or precision == "32-true"):
            parameter.data = parameter.data.float()
    model.train()
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if isinstance(value, float) and _NOISE_RATE.search(name):
                setattr(module, name, 0.0)


def data_of(trainer: Trainer) -> SessionDataModule:
    """A loader passed on its own would not know its rank or epoch, and every rank would train on every session."""
    if not isinstance(data := getattr(trainer, "datamodule", None), SessionDataModule):
        raise InputError("OPSDModule needs the data module itself: pass datamodule=SessionDataModule(...).")
    return data


def check_data(data: SessionDataModule, backbone: Backbone, imitate: bool, training: bool) -> None:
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
    if training:
        data.require_targets(imitate)
