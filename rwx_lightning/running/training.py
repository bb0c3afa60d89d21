"""One training run, from checked settings to `model/`."""

import logging
import sys
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import seed_everything
from lightning.pytorch.utilities import disable_possible_user_warnings
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.command_line import CommandLine
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.files import locked_folder, whole_file
from rwx_lightning.models import loading
from rwx_lightning.objectives import objective_named
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running import assembly
from rwx_lightning.running.checkpoints import Checkpoints
from rwx_lightning.running.curves import write_curves
from rwx_lightning.running.exporting.writing import export
from rwx_lightning.running.recorder import Recorder
from rwx_lightning.running.resuming import resume_point
from rwx_lightning.running.terminal import describe_data, say, summarize, training_tokens
from rwx_lightning.running.tracking import Tracker, build_tracker
from rwx_lightning.running.trainer import build_trainer, schedule_validation
from rwx_lightning.settings.training import TrainSettings


class Run:
    """One rank's part in a run. `config` is `settings` as Hydra composed them, from the command's `overrides`."""

    def __init__(self, settings: TrainSettings, config: dict[str, Any], overrides: list[str]) -> None:
        _set_up_logging()
        self._settings = settings
        self._config = config
        self._command_line = CommandLine("train", tuple(overrides))
        self._objective = objective_named(settings.loss.objective)
        self._trainer = build_trainer(settings)
        self._mesh = Mesh.of(self._trainer)
        # Under torchrun each rank has read the clock for a folder of its own. All use the first rank's.
        self._folder = RunFolder(self._trainer.strategy.broadcast(settings.run_dir))
        if self._folder.path != settings.run_dir:
            with suppress(OSError):
                settings.run_dir.rmdir()

    def train(self) -> None:
        with ExitStack() as held:
            checkpoint = None
            if self._mesh.is_first:
                held.enter_context(locked_folder(self._folder.path, "run_dir"))
                checkpoint = resume_point(self._folder, self._config)
            checkpoint = self._trainer.strategy.broadcast(checkpoint)
            tracker = build_tracker(self._settings.logger, self._folder.path, self._config)
            data = self._prepare_data()
            self._fit(data, tracker, checkpoint)
            if self._mesh.is_first:
                self._conclude(data)

    def _prepare_data(self) -> SessionDataModule:
        """Before the model is loaded, so that a fault in the data is reported at once."""
        data = assembly.build_data(self._settings, self._folder)
        data.setup()
        data.require_targets(self._settings.loss.imitate)
        describe_data(data, self._objective)
        return data

    def _fit(self, data: SessionDataModule, tracker: Tracker, checkpoint: Path | None) -> None:
        settings, trainer, folder = self._settings, self._trainer, self._folder
        schedule_validation(trainer, len(data.train_dataloader()), resuming=checkpoint is not None)
        seed_everything(settings.seed, verbose=False)
        base = assembly.load_base(settings, self._mesh, trainer.precision)
        model, trained_rows = assembly.adapt(settings, base, data, checkpoint)
        if trained_rows:
            tokens = " ".join(data.tokenizer.convert_ids_to_tokens(trained_rows))
            say(f"The base has not learned to write these tokens, so their rows are trained too: {tokens}")
        module = assembly.build_module(settings, model)

        recorder = Recorder(folder, self._config, module, tracker)
        checkpoints = Checkpoints(folder, settings.checkpoint, lambda: self._facts_for_export(data, trained_rows))
        trainer.callbacks += [recorder, checkpoints]  # type: ignore[attr-defined]
        if checkpoint:
            say(f"Resuming from {checkpoint}.")
        say(f"If this run stops, resume it with: {self._command_line.changed({'run_dir': folder.path})}")

        failed = True
        try:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
            validates = len(data.val_sessions) and trainer.limit_val_batches
            if validates and recorder.validated_at != trainer.global_step:
                trainer.validate(module, datamodule=data, verbose=False)
            failed = False
        except MisconfigurationException as error:
            raise InputError(f"trainer: {first_line(error)}") from None
        finally:
            tracker.finish(failed)

    def _facts_for_export(self, data: SessionDataModule, trained_rows: list[int]) -> dict[str, Any]:
        sessions = {"Sessions trained on": len(data.train_sessions), "Sessions held out": len(data.val_sessions)}
        return {
            "config": self._config,
            "base": loading.located(self._settings.model.name),
            "precision": self._trainer.precision,
            "trained_rows": trained_rows,
            "template": data.report.template,
            "template_stands_in": bool(data.report.stand_in_reason),
            "counts": sessions | self._objective.token_counts(*training_tokens(data)),
            "sources": data.split.table(),
            "hub_datasets": data.settings.hub_datasets,
        }

    def _conclude(self, data: SessionDataModule) -> None:
        folder = self._folder
        with whole_file(folder.model) as draft:
            export(folder.checkpoints()[-1], folder.history(), draft, merge=False)
        write_curves(folder)
        summarize(folder, self._objective.figures)
        for caveat in self._objective.caveats(self._settings, data.has_corrections):
            say(caveat)
        say(f"Model: {folder.model}")
        say(f"Curves: {folder.curves}")
        say(self._objective.next_step(self._settings, self._command_line, data.has_corrections))


def _set_up_logging() -> None:
    """Show our own messages, and none of the libraries' chatter."""
    loading.quiet_transformers()
    logging.getLogger("rwx_lightning").handlers = [logging.StreamHandler(sys.stdout)]
    logging.getLogger("rwx_lightning").setLevel(logging.INFO)
    disable_possible_user_warnings()
    warnings.filterwarnings("ignore", module=r"lightning\.pytorch\.utilities\._pytree")
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.distributed"):
        logging.getLogger(name).setLevel(logging.WARNING)
