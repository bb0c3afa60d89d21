"""One training run, from checked settings to `model/`."""

import logging
import re
import shlex
import sys
import warnings
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.utilities import disable_possible_user_warnings
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.command import FIXTURES
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.files import locked_folder, whole_file
from rwx_lightning.models import loading
from rwx_lightning.objectives.opsd.module import NOTHING_TO_CORRECT
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running import assembly
from rwx_lightning.running.checkpoints import Checkpoints
from rwx_lightning.running.curves import write_curves
from rwx_lightning.running.exporting import export
from rwx_lightning.running.recorder import Recorder
from rwx_lightning.running.terminal import describe_data, say, summarize
from rwx_lightning.running.tracking import Tracker
from rwx_lightning.settings.training import TrainSettings


def train(settings: TrainSettings, config: dict[str, Any], overrides: list[str]) -> None:
    """One rank's part. `config` is `settings` as Hydra composed them, and `overrides` the command line that did."""
    _set_up_logging()
    trainer = assembly.build_trainer(settings)
    # Under torchrun each rank has read the clock for a folder of its own.
    folder = RunFolder(trainer.strategy.broadcast(settings.run_dir))
    if folder.path != settings.run_dir:
        with suppress(OSError):
            settings.run_dir.rmdir()
    with locked_folder(folder.path, "run_dir") if trainer.is_global_zero else nullcontext():
        data = _fit(trainer, folder, settings, config, overrides)
        if trainer.is_global_zero:
            with whole_file(folder.model) as draft:
                export(folder.checkpoints()[-1], folder.history(), draft, merge=False)
            write_curves(folder)
            summarize(folder.read_summary(), folder.read_metrics())
            if settings.loss.kl_weight and not (data.pairs or data.has_corrections):
                say(NOTHING_TO_CORRECT)
            say(f"Model: {folder.model}")
            say(f"Curves: {folder.curves}")
            say(_next_command(settings, overrides, data.has_corrections))


def _fit(
    trainer: Trainer, folder: RunFolder, settings: TrainSettings, config: dict[str, Any], overrides: list[str]
) -> SessionDataModule:
    checkpoint = trainer.strategy.broadcast(folder.resume_point(config) if trainer.is_global_zero else None)
    data = assembly.build_data(settings)
    data.setup()
    data.require_targets(settings.loss.imitate)
    describe_data(data)
    assembly.schedule_validation(trainer, len(data.train_dataloader()), resuming=checkpoint is not None)

    seed_everything(settings.seed, verbose=False)
    module = assembly.build_module(settings, assembly.build_model(settings, trainer))
    tracker = Tracker(settings.logger, folder.path, config)
    recorder = Recorder(folder, config, module, tracker)
    checkpoints = Checkpoints(folder, settings.checkpoint, partial(_run_facts, settings, config, data))
    trainer.callbacks += [recorder, checkpoints]  # type: ignore[attr-defined]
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
    return data


def _run_facts(settings: TrainSettings, config: dict[str, Any], data: SessionDataModule) -> dict[str, Any]:
    counts = {
        "Sessions trained on": len(data.train_sessions),
        "Sessions held out": len(data.val_sessions),
        "Tokens scored" if data.pairs else "Tokens to imitate": int(data.store.ce_tokens[data.train_sessions].sum()),
        "Tokens to correct": int(data.store.kl_tokens[data.train_sessions].sum()),
    }
    return {
        "config": config,
        "base": loading.located(settings.model.name),
        "template": data.report.template,
        "template_stands_in": bool(data.report.stand_in_reason),
        "counts": counts,
    }


def _set_up_logging() -> None:
    loading.quiet_transformers()
    logging.getLogger("rwx_lightning").handlers = [logging.StreamHandler(sys.stdout)]
    logging.getLogger("rwx_lightning").setLevel(logging.INFO)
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


def _next_command(settings: TrainSettings, overrides: list[str], has_corrections: bool) -> str:
    if settings.loss.objective == "dpo":
        run = shlex.quote(f"run_dir={_for_hydra(str(settings.run_dir))}")
        return f"Next, export it: python -m rwx_lightning.export {run} output=FOLDER"
    if settings.data.path == FIXTURES:
        own = {"data.path": "my_sessions.jsonl", "run_dir": None}
        return f"Next, train on your own sessions: {_command(overrides, **own)}"
    if not has_corrections:
        logs = shlex.quote(f"input={_for_hydra(str(settings.data.path))}")
        judged = "output=FOLDER judge=openai judge.model=NAME"
        return f"Next, have a judge write hints: python -m rwx_lightning.curate {logs} {judged}"
    if settings.loss.kl_weight > 0 and settings.loss.imitate:
        baseline = {"loss.lambda": 0, "run_dir": None}
        return f"Next, train the matched baseline without corrections: {_command(overrides, **baseline)}"
    both = {"loss.lambda": 1, "loss.imitate": "true", "run_dir": None}
    return f"Next, train the same steps with both terms: {_command(overrides, **both)}"
