"""Weights & Biases. It is sent the settings and the metrics, and never any session text."""

import secrets
from pathlib import Path
from typing import Any

from rwx_lightning.console import tell
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.files import write_whole
from rwx_lightning.run_folder import Row
from rwx_lightning.settings.training import LoggerSettings


class Tracker:
    """One W&B run for a run folder. Does nothing until it is started, and nothing at all with `logger=none`."""

    def __init__(self, settings: LoggerSettings, run_dir: Path, config: dict[str, Any]) -> None:
        self._settings = settings
        self._folder = run_dir / "wandb"
        self._config = config
        self._first_new_step = 0
        self._run: Any = None

    def start(self, history: list[Row]) -> None:
        """`history` is the rows that the run resumes after. W&B is sent those that it lacks."""
        if self._settings.kind == "none":
            return
        import wandb

        run_id = self._run_id(is_new=not history)
        # The terminal is not captured, since an error there may name a session.
        options = {"console": "off", "save_code": False, "disable_git": True, "silent": True}
        try:
            mode = self._mode()
            self._run = wandb.init(
                **self._settings.model_dump(include={"project", "entity", "name", "group", "tags"}),
                id=run_id,
                resume="allow" if mode == "online" else None,
                dir=self._folder.parent,
                config=self._config,
                mode=mode,
                settings=wandb.Settings(**options),
            )
        except wandb.Error as error:
            raise InputError(f"logger: W&B did not start ({first_line(error)}); set logger.offline=true.") from None
        self._run.define_metric("*", step_metric="step")
        self._first_new_step = self._run.step
        for row in history:
            self.log(row)
        if mode == "online":
            tell(f"W&B: {self._run.url}")

    def _mode(self) -> Any:
        import wandb

        if self._settings.offline:
            return "offline"
        mode = wandb.setup().settings.mode
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            tell(f"W&B has no API key, so it logs offline; `wandb sync {self._folder}/latest-run` uploads.")
            return "offline"
        return mode

    def _run_id(self, is_new: bool) -> str:
        # An offline log cannot be appended to. The new one repeats the history, so the old must not be synced too.
        for log in self._folder.glob("offline-run-*"):
            log.rename(log.with_name(log.name.replace("offline-run", "superseded")))
        path = self._folder / "run_id"
        if is_new or not path.exists():
            write_whole(path, secrets.token_hex(4))
        return path.read_text()

    def log(self, row: Row) -> None:
        """The server may already have the steps between the checkpoint and the kill. They come out the same again."""
        if self._run and row["step"] >= self._first_new_step:
            self._run.log(row, step=row["step"])

    def finish(self, failed: bool) -> None:
        if self._run:
            self._run.finish(exit_code=int(failed))
