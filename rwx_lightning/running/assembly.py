"""Build the tokenizer, the data, the model and the trainer from the settings."""

import os
from functools import partial
from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from torch import nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler
from transformers import get_cosine_schedule_with_warmup

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.distributed import launch
from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy
from rwx_lightning.errors import blaming
from rwx_lightning.learning.step import TreeModule
from rwx_lightning.models import adapters, loading
from rwx_lightning.objectives.dpo.module import DPOModule
from rwx_lightning.objectives.opsd.module import OPSDModule
from rwx_lightning.running.checkpoints import StraightToDisk
from rwx_lightning.running.terminal import StepProgress
from rwx_lightning.settings.training import TrainSettings
from rwx_lightning.tokenizing.limits import context_length
from rwx_lightning.tokenizing.template_choice import read_template


def build_data(settings: TrainSettings) -> SessionDataModule:
    config, tokenizer = loading.load_config_and_tokenizer(loading.located(settings.model.name))
    loading.check_quantisation(config, settings.peft)
    data = settings.data.model_dump()
    data |= {key: getattr(settings, key) for key in ("error_pattern", "privacy", "not_personal", "opt_out_list")}
    data["max_length"] = settings.data.max_length or context_length(config)
    return SessionDataModule(
        tokenizer=tokenizer,
        pairs=settings.loss.objective == "dpo",
        **data,
        chat_template=read_template(settings.model.chat_template),
        template_kwargs=settings.model.template_kwargs,
        hint_format=settings.teacher.hint_format,
        earlier_hints=settings.teacher.earlier_hints,
        correct_reasoning=settings.loss.correct_reasoning,
        focus=settings.loss.focus,
        seed=settings.seed,
    )


def build_model(settings: TrainSettings, trainer: Trainer) -> nn.Module:
    name, peft = loading.located(settings.model.name), settings.peft
    # Only frozen weights may stay in 16 bits.
    dtype = torch.bfloat16 if peft.name != "none" and trainer.precision == "bf16-mixed" else torch.float32
    if peft.name == "qlora":
        model = loading.load_in_4_bits(name, dtype, trainer.strategy.root_device)
    elif isinstance(trainer.strategy, FSDP2Strategy):
        model = loading.load_sharded(name, dtype, trainer.strategy.root_device)
    else:
        model = loading.load(name, dtype)
    if settings.model.activation_checkpointing:
        with blaming("model.activation_checkpointing", "set it to false"):
            # Transformers renamed this within the supported range.
            enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
            enable({"use_reentrant": False})
        model.disable_input_require_grads()  # Only reentrant checkpointing needs them.
    adapted: nn.Module = adapters.adapted(model, peft)
    if peft.start_from:
        adapters.start_from(adapted, peft.start_from)
    return adapted


def build_module(settings: TrainSettings, model: nn.Module) -> TreeModule[Any]:
    optim = settings.optim

    def cosine(optimizer: Optimizer, steps: int) -> LRScheduler:
        # Transformers' schedule starts at zero; skipping that point wastes no step.
        warmup = max(1, round(settings.scheduler.warmup_fraction * steps))
        (factor,) = get_cosine_schedule_with_warmup(optimizer, warmup, steps + 1).lr_lambdas
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor(step + 1))

    kind = partial(AdamW, betas=optim.betas) if optim.name == "adamw" else SGD
    optimizer, loss = partial(kind, lr=optim.lr, weight_decay=optim.weight_decay), settings.loss
    shared: Any = {
        "lr": optim.lr,
        "optimizer": optimizer,
        "scheduler": cosine if settings.scheduler.name == "cosine" else None,
    }
    if loss.objective == "dpo":
        return DPOModule(model, loss.beta, **shared)
    teacher = settings.teacher
    return OPSDModule(
        model,
        loss.kl_weight,
        imitate=loss.imitate,
        divergence=loss.divergence,
        gate=loss.gate,
        teacher=teacher.weights,
        ema_decay=teacher.ema_decay,
        **shared,
    )


def build_trainer(settings: TrainSettings) -> Trainer:
    """With its ranks already connected, since they load a sharded model together."""
    arguments = settings.trainer.model_dump()
    on_cuda = settings.trainer.accelerator != "cpu" and CUDAAccelerator.is_available()
    arguments["precision"] = settings.trainer.precision or ("bf16-mixed" if on_cuda else "32-true")
    arguments["max_epochs" if (settings.trainer.max_steps or -1) > 0 else "max_steps"] = -1
    if shape := launch.launched_shape():  # What was started decides, unless a list picks the devices.
        arguments["num_nodes"] = shape[0]
        arguments["devices"] = arguments["devices"] if isinstance(arguments["devices"], list) else shape[1]
    plugins: list[Any] = [StraightToDisk()]
    if launch.under_srun():
        plugins.append(SLURMEnvironment(auto_requeue=False))  # It would save in mid-step, outside the run's folder.
    elif "TORCHELASTIC_RUN_ID" not in os.environ:
        plugins.append(LightningEnvironment())
    if arguments["strategy"] == "fsdp":
        arguments["strategy"] = FSDP2Strategy() if shape and shape != (1, 1) else "auto"
    elif arguments["strategy"] == "auto" and arguments["num_nodes"] > 1:
        arguments["strategy"] = "ddp"
    with blaming("trainer", "see the arguments of Lightning's Trainer"):
        trainer = Trainer(
            **arguments,
            plugins=plugins,
            callbacks=[StepProgress()] if arguments.get("enable_progress_bar", True) else [],
            default_root_dir=settings.run_dir,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
        )
        trainer.strategy.connect(LightningModule())
        trainer.strategy.setup_environment()
    return trainer


def schedule_validation(trainer: Trainer, batches: int, resuming: bool) -> None:
    trainer.num_sanity_val_steps = 0 if resuming else float("inf")  # All held-out sessions, as the summary's "before".
    if isinstance(trainer.val_check_interval, int) and trainer.val_check_interval > batches:
        trainer.check_val_every_n_epoch = None  # Count the batches across epochs.
