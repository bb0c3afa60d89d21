"""Build the tokenizer, the data, the model and the trainer from the settings."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import ProgressBar
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

from rwx_lightning.batching.datamodule import SessionDataModule, context_length
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.learning.module import OPSDModule
from rwx_lightning.settings import TrainSettings


@contextmanager
def _blaming(key: str, fix: str) -> Iterator[None]:
    """Report a library's complaint about a setting as a mistake in that key."""
    try:
        yield
    except Exception as error:  # Hubs, file formats and trainers each raise their own kinds.
        raise InputError(f"{key}: {first_line(error).rstrip('.')}; {fix}.") from None


def _loading_model(name: str) -> AbstractContextManager[None]:
    return _blaming(f"model.name: cannot load {name!r}", "name a causal language model's hub id or folder")


def _model_name(settings: TrainSettings) -> str:
    """A folder's path is made absolute, because the adapter records it as its base."""
    folder = Path(settings.model.name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else settings.model.name


def build_data(settings: TrainSettings) -> SessionDataModule:
    name = _model_name(settings)
    if Path(name, "adapter_config.json").exists() and not Path(name, "config.json").exists():
        raise InputError(f"model.name: {name} is an adapter; merge it into its base, or resume its run with run_dir.")
    with _loading_model(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if getattr(config, "quantization_config", None):
        raise InputError(f"model.name: {name!r} is quantised; name the unquantised checkpoint.")
    with _blaming("model.chat_template", "name a Jinja file"):
        template = file.read_text(encoding="utf-8-sig") if (file := settings.model.chat_template) else None
    data = settings.data.model_dump()
    data["max_length"] = settings.data.max_length or context_length(config)
    return SessionDataModule(
        tokenizer=tokenizer,
        **data,
        chat_template=template,
        template_kwargs=settings.model.template_kwargs,
        hint_format=settings.teacher.hint_format,
        earlier_hints=settings.teacher.earlier_hints,
        correct_reasoning=settings.loss.correct_reasoning,
        seed=settings.seed,
    )


def precision_of(settings: TrainSettings) -> str:
    on_cuda = getattr(settings.trainer, "accelerator", "auto") != "cpu" and CUDAAccelerator.is_available()
    return settings.trainer.precision or ("bf16-mixed" if on_cuda else "32-true")


def build_model(settings: TrainSettings) -> nn.Module:
    name, peft = _model_name(settings), settings.peft
    # Only frozen weights may stay in 16 bits.
    in_bf16 = peft.name == "lora" and precision_of(settings) in ("bf16-mixed", "bf16")
    with _loading_model(name):
        model, loading = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.bfloat16 if in_bf16 else torch.float32, trust_remote_code=False, output_loading_info=True
        )
        if loading["missing_keys"]:
            raise ValueError(f"it has no weights for {min(loading['missing_keys'])}")
    if settings.model.activation_checkpointing:
        with _blaming("model.activation_checkpointing", "set it to false"):
            # Transformers renamed this within the supported range.
            enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
            enable({"use_reentrant": False})
        model.disable_input_require_grads()  # Only reentrant checkpointing needs them.
    if peft.name == "lora":
        lora = LoraConfig(r=peft.r, lora_alpha=peft.alpha, target_modules=peft.target_modules, task_type="CAUSAL_LM")
        with _blaming("peft.target_modules", "name the model's linear layers"):
            model = get_peft_model(model, lora)
    result: nn.Module = model
    return result


def build_module(settings: TrainSettings, model: nn.Module) -> OPSDModule:
    optim = settings.optim

    def cosine(optimizer: Optimizer, steps: int) -> LRScheduler:
        # Transformers' schedule starts at zero; skipping that point wastes no step.
        warmup = max(1, round(settings.scheduler.warmup_fraction * steps))
        (factor,) = get_cosine_schedule_with_warmup(optimizer, warmup, steps + 1).lr_lambdas
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor(step + 1))

    kind = partial(AdamW, betas=optim.betas) if optim.name == "adamw" else SGD
    return OPSDModule(
        model,
        settings.loss.kl_weight,
        imitate=settings.loss.imitate,
        lr=optim.lr,
        optimizer=partial(kind, lr=optim.lr, weight_decay=optim.weight_decay),
        scheduler=cosine if settings.scheduler.name == "cosine" else None,
    )


def build_trainer(settings: TrainSettings, callbacks: list[Callback], batches: int, resuming: bool) -> Trainer:
    arguments = settings.trainer.model_dump()
    if isinstance(interval := arguments.get("val_check_interval"), int) and interval > batches:
        arguments["check_val_every_n_epoch"] = None  # Count the batches across epochs.
    arguments["precision"] = precision_of(settings)
    if (settings.trainer.max_steps or -1) > 0:
        arguments["max_epochs"] = -1
    else:
        arguments["max_steps"] = -1
    if not arguments.get("enable_progress_bar", True):
        callbacks = [callback for callback in callbacks if not isinstance(callback, ProgressBar)]
    with _blaming("trainer", "see the arguments of Lightning's Trainer"):
        return Trainer(
            **arguments,
            callbacks=callbacks,
            default_root_dir=settings.run_dir,
            logger=False,
            enable_model_summary=False,
            num_sanity_val_steps=0 if resuming else -1,  # The whole held-out set, as the summary's "before".
        )
