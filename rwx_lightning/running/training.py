"""One training run, from checked settings to `model/`."""

import logging
import shlex
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import transformers
from lightning.pytorch import seed_everything
from lightning.pytorch.utilities import disable_possible_user_warnings, rank_zero_only

from rwx_lightning.running import assembly
from rwx_lightning.running.command import FIXTURES
from rwx_lightning.running.folder import RunFolder, write_whole
from rwx_lightning.running.recorder import Checkpoints, Recorder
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
        trainer = assembly.build_trainer(settings, callbacks, resuming=checkpoint is not None)
        if checkpoint:
            say(f"Resuming from {checkpoint}.")
        say(f"If this run stops, resume it with: {_command(overrides, run_dir=folder.path)}")

        def save_model(draft: Path) -> None:
            model.save_pretrained(draft)  # type: ignore[operator]
            data.tokenizer.chat_template = data.report.template
            data.tokenizer.save_pretrained(draft)

        failed = True
        try:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
            if len(data.val_sessions) and trainer.limit_val_batches and recorder.validated_at != trainer.global_step:
                trainer.validate(module, datamodule=data, verbose=False)
            failed = False
        finally:
            tracker.finish(failed)
        if trainer.is_global_zero:
            write_whole(folder.model, save_model)
            summarize(folder.read_summary(), folder.read_metrics())
            say(f"Model: {folder.model}")
            say(_next_command(settings, overrides))


def _quiet_libraries() -> None:
    transformers.logging.disable_progress_bar()
    disable_possible_user_warnings()
    warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.distributed"):
        logging.getLogger(name).setLevel(logging.WARNING)


def _command(overrides: list[str], **changes: object) -> str:
    """The same command line with some keys changed, or removed where the value is None."""
    kept = [override for override in overrides if override.lstrip("+").partition("=")[0] not in changes]
    # Hydra has a grammar of its own, inside the shell's.
    quoted = {key: str(value) for key, value in changes.items() if value is not None}
    added = [
        f"{key}={text if shlex.quote(text) == text and not {*'=,'} & {*text} else repr(text)}"
        for key, text in quoted.items()
    ]
    return shlex.join(["python", "-m", "rwx_lightning.train", *kept, *added])


def _next_command(settings: TrainSettings, overrides: list[str]) -> str:
    if settings.data.path == FIXTURES:
        own = {"data.path": "my_sessions.jsonl", "run_dir": None}
        return f"Next, train on your own sessions: {_command(overrides, **own)}"
    if settings.loss.kl_weight > 0 and settings.loss.imitate:
        baseline = {"loss.lambda": 0, "run_dir": None}
        return f"Next, train the matched baseline without corrections: {_command(overrides, **baseline)}"
    both = {"loss.lambda": 1, "loss.imitate": "true", "run_dir": None}
    return f"Next, train the same steps with both terms: {_command(overrides, **both)}"
