"""Build the data, the model and the objective's module from the settings."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from transformers import get_cosine_schedule_with_warmup

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.distributed import sharding
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import blaming
from rwx_lightning.learning.limited_adamw import LimitedAdamW
from rwx_lightning.learning.module import MakeOptimizer, MakeScheduler, TreeModule
from rwx_lightning.models import adapters, loading, token_rows
from rwx_lightning.objectives import objective_named
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running.checkpoint_files import read_checkpoint
from rwx_lightning.running.example_turns import ExampleTurns
from rwx_lightning.settings.training import OptimSettings, SchedulerSettings, TrainSettings
from rwx_lightning.tokenizing.limits import context_length
from rwx_lightning.tokenizing.template_choice import read_template

_TOP_LEVEL_DATA_KEYS = {"error_pattern", "privacy", "not_personal", "opt_out_list", "seed"}


def build_data(settings: TrainSettings, run: RunFolder | None = None) -> SessionDataModule:
    config, tokenizer = loading.load_config_and_tokenizer(loading.located(settings.model.name))
    loading.check_quantisation(config, settings.peft)
    arguments = dict(settings.data) | settings.model_dump(include=_TOP_LEVEL_DATA_KEYS)
    arguments["max_length"] = settings.data.max_length or context_length(config)
    data = SessionDataModule(
        tokenizer=tokenizer,
        pairs=objective_named(settings.loss.objective).reads_pairs,
        chat_template=read_template(settings.model.chat_template),
        template_kwargs=settings.model.template_kwargs,
        hint_format=settings.teacher.hint_format,
        earlier_hints=settings.teacher.earlier_hints,
        correct_reasoning=settings.loss.correct_reasoning,
        focus=settings.loss.focus,
        **arguments,
    )
    data.already_trained = _inherited_sessions(settings, run)
    return data


def _inherited_sessions(settings: TrainSettings, run: RunFolder | None) -> set[str]:
    """What the starting model was trained on. A resumed run goes by its own record, which keeps its split the same."""
    if run and run.checkpoints():
        return run.read_inherited_sessions()
    inherited: set[str] = set()
    for ancestor in filter(None, [settings.model.name, settings.peft.start_from]):
        inherited |= RunFolder.of_model(ancestor).all_trained_sessions() or set()
    return inherited


def load_base(settings: TrainSettings, mesh: Mesh, precision: str) -> nn.Module:
    name = loading.located(settings.model.name)
    peft = settings.peft
    dtype = torch.float32
    if peft.name != "none" and precision == "bf16-mixed":
        dtype = torch.bfloat16  # Only frozen weights may stay in 16 bits.

    if peft.name == "qlora":
        model = loading.load_in_4_bits(name, dtype, mesh.device)
    elif mesh.is_sharded:
        model = loading.load_sharded(name, dtype, mesh.device)
    else:
        model = loading.load(name, dtype)
    if settings.model.activation_checkpointing:
        _checkpoint_activations(model)
    return model


def adapt(
    settings: TrainSettings, base: nn.Module, data: SessionDataModule, checkpoint: Path | None
) -> tuple[nn.Module, list[int]]:
    """The model to train, and the tokens whose rows its adapter trains. A resumed run keeps those that it had."""
    peft = settings.peft
    if peft.name == "none":
        return adapters.adapted(base, peft), []

    earlier = None
    rows: list[int] = []
    if peft.start_from:
        earlier = adapters.EarlierAdapter(peft.start_from)
        rows += earlier.trained_rows
    if checkpoint:
        rows = read_checkpoint(checkpoint)["run"].get("trained_rows", [])
    else:
        rows += [token for token in _untrained_tokens(settings, base, data) if token not in rows]

    model = adapters.adapted(base, peft, rows)
    if earlier:
        earlier.copy_into(model)
    return model, rows


def _untrained_tokens(settings: TrainSettings, base: Any, data: SessionDataModule) -> list[int]:
    """The control tokens that the template has the model write, and that the base has never learned."""
    turns = ExampleTurns(data.tokenizer, data.report.template, settings.model.template_kwargs)
    head = sharding.stored_values(base.get_output_embeddings().weight)
    return token_rows.untrained(head, turns.control_tokens)


def _checkpoint_activations(model: Any) -> None:
    with blaming("model.activation_checkpointing", "set it to false"):
        # Transformers renamed this within the supported range.
        enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
        enable({"use_reentrant": False})
    model.disable_input_require_grads()  # Only reentrant checkpointing needs them.


def build_module(settings: TrainSettings, model: nn.Module) -> TreeModule[Any]:
    return objective_named(settings.loss.objective).build_module(
        settings,
        model,
        lr=settings.optim.lr,
        optimizer=_optimizer(settings.optim),
        scheduler=_scheduler(settings.scheduler),
    )


def _optimizer(optim: OptimSettings) -> MakeOptimizer:
    if optim.name == "sgd":
        return partial(SGD, lr=optim.lr, weight_decay=optim.weight_decay)
    adamw = LimitedAdamW if optim.limit_steps else AdamW
    return partial(adamw, lr=optim.lr, weight_decay=optim.weight_decay, betas=optim.betas)


def _scheduler(scheduler: SchedulerSettings) -> MakeScheduler | None:
    if scheduler.name == "constant":
        return None

    def cosine(optimizer: Optimizer, steps: int) -> LRScheduler:
        # Transformers' schedule starts at a rate of zero. Ours starts one step into it, so no step is wasted.
        warmup = max(1, round(scheduler.warmup_fraction * steps))
        (factor,) = get_cosine_schedule_with_warmup(optimizer, warmup, steps + 1).lr_lambdas
        return LambdaLR(optimizer, lambda step: factor(step + 1))

    return cosine
