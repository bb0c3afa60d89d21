"""One training run, from checked settings to `model/`."""

import logging
import re
import shlex
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import transformers
from lightning.pytorch import seed_everything
from lightning.pytorch.utilities import disable_possible_user_warnings, rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.running import assembly
from rwx_lightning.running.checkpoints import Checkpoints
from rwx_lightning.running.command import FIXTURES
from rwx_lightning.running.folder import RunFolder, write_whole
from rwx_lightning.running.recorder import Recorder
from rwx_lightning.running.terminal import StepProgress, describe_data, say, summarize
from rwx_lightning.running.tracking import Tracker
from rwx_lightning.settings import TrainSettings


def train(settings: TrainSettings, config: dict[str, Any], overrides: list[str]) -> None:
    """`config` is `settings` as Hydra composed them, and `overrides` the command line that did."""
    folder = RunFolder(settings.run_dir)
    with folder.locked() if rank_zero_only.rank == 0 else nullcontext():  # type: ignore[attr-defined]
        _quiet_libraries()
        checkpoint = folder.resume_point(config)
        data = assembly.build_data(settings)
        data.setup()
        data.require_targets(settings.loss.imitate)
        describe_data(data)

        seed_everything(settings.seed, verbose=False)
        model = assembly.build_model(settings)
        module = assembly.build_module(settings, model)
        tracker = Tracker(settings.logger, folder.path, config)
        recorder = Recorder(folder, config, module, tracker)
        callbacks = [recorder, StepProgress(module), Checkpoints(folder, settings.checkpoint)]
        trainer = assembly.build_trainer(
            settings, callbacks, len(data.train_dataloader()), resuming=checkpoint is not None
        )
        if checkpoint:
            say(f"Resuming from {checkpoint}.")
        say(f"If this run stops, resume it with: {_command(overrides, run_dir=folder.path)}")

        failed = True
        try:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
            if len(data.val_sessions) and trainer.limit_val_batches and recorder.validated_at != trainer.global_step:
                trainer.validate(module, datamodule=data, verbose=False)
            failed = False
        except MisconfigurationException as error:
            raise InputError(f"trainer: {first_line(error)}") from None
        finally:
            tracker.finish(failed)
        if trainer.is_global_zero:
            write_whole(folder.model, lambda draft: _save_model(model, data, draft))
            summarize(folder.read_summary(), folder.read_metrics())
            say(f"Model: {folder.model}")
            say(_next_command(settings, overrides))


def _save_model(model: transformers.PreTrainedModel, data: SessionDataModule, folder: Path) -> None:
    tokenizer, generation = data.tokenizer, model.generation_config
    tokenizer.chat_template = data.report.template
    if data.report.stand_in_reason:  # A base model does not yet stop where the packaged template ends a turn.
        tokenizer.eos_token = "<|im_end|>"
        own = generation.eos_token_id if isinstance(generation.eos_token_id, list) else [generation.eos_token_id]
        generation.eos_token_id = sorted({tokenizer.eos_token_id, *own} - {None})
    for part in (model, generation, tokenizer):
        part.save_pretrained(folder)


def _quiet_libraries() -> None:
    transformers.logging.disable_progress_bar()
    disable_possible_user_warnings()
    warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.distributed"):
        logging.getLogger(name).setLevel(logging.WARNING)


def _command(overrides: list[str], **changes: object) -> str:
    """The same command line with some keys changed, or removed where the value is None."""
    kept = [override for override in overrides if override.lstrip("+").partition("=")[0] not in changes]
    added = [f"{key}={_for_hydra(str(value))}" for key, value in changes.items() if value is not None]
    return shlex.join(["python", "-m", "rwx_lightning.train", *kept, *added])


def _for_hydra(value: str) -> str:
    """Hydra has a grammar of its own, inside the shell's."""
    return value if re.fullmatch(r"[\w./-]+", value, re.ASCII) else "'" + value.replace("'", "\\'") + "'"


def _next_command(settings: TrainSettings, overrides: list[str]) -> str:
    if settings.data.path == FIXTURES:
        own = {"data.path": "my_sessions.jsonl", "run_dir": None}
        return f"Next, train on your own sessions: {_command(overrides, **own)}"
    if settings.loss.kl_weight > 0 and settings.loss.imitate:
        baseline = {"loss.lambda": 0, "run_dir": None}
        return f"Next, train the matched baseline without corrections: {_command(overrides, **baseline)}"
    both = {"loss.lambda": 1, "loss.imitate": "true", "run_dir": None}
    return f"Next, train the same steps with both terms: {_command(overrides, **both)}"
