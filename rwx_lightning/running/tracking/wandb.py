"""Weights & Biases."""

import secrets
from typing import Any

from rwx_lightning.console import tell
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.files import write_whole
from rwx_lightning.run_folder import Row
from rwx_lightning.running.tracking.tracker import Tracker


class WandbTracker(Tracker):
    """One W&B run for a run folder."""

    _run: Any = None
    _first_new_step = 0

    def start(self, history: list[Row]) -> None:
        import wandb

        run_id = self._run_id(is_new=not history)
        # The terminal is not captured, since an error there may name a session.
        options = {"console": "off", "save_code": False, "disable_git": True, "silent": True}
        try:
            mode = self._mode()
            self._run = wandb.init(
                **self.settings.model_dump(include={"project", "entity", "name", "group", "tags"}),
                id=run_id,
                resume="allow" if mode == "online" else None,
                dir=self.folder.parent,
                config=self.config,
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

        if self.settings.offline:
            return "offline"
        mode = wandb.setup().settings.mode
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            tell(f"W&B has no API key, so it logs offline; `wandb sync {self.folder}/latest-run` uploads.")
            return "offline"
        return mode

    def _run_id(self, is_new: bool) -> str:
        # An offline log cannot be appended to. The new one repeats the history, so the old must not be synced too.
        for log in self.folder.glob("offline-run-*"):
            log.rename(log.with_name(log.name.replace("offline-run", "superseded")))
        path = self.folder / "run_id"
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
