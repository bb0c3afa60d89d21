"""Weights & Biases. It is sent the settings and the metrics, and never any session text."""

from pathlib import Path
from typing import Any

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.running.terminal import say
from rwx_lightning.settings import LoggerSettings


class Tracker:
    """Does nothing until it is started, and nothing at all with `logger=none`."""

    def __init__(self, settings: LoggerSettings, run_dir: Path, config: dict[str, Any]) -> None:
        self._settings, self._run_dir, self._config = settings, run_dir, config
        self._run: Any = None

    def start(self) -> None:
        if self._settings.kind == "none":
            return
        import wandb

        settings = self._settings
        # The terminal is not captured, since an error there may name a session.
        options = {"console": "off", "save_code": False, "disable_git": True, "silent": True}
        try:
            mode: Any = "offline" if settings.offline else wandb.setup().settings.mode
            if mode == "online" and not wandb.login(prompt=False, verify=False):
                mode = "offline"
                say(f"W&B has no API key, so it logs offline; `wandb sync {self._run_dir}/wandb/latest-run` uploads.")
            self._run = wandb.init(
                **settings.model_dump(include={"project", "entity", "name", "group", "tags"}),
                dir=self._run_dir,
                config=self._config,
                mode=mode,
                settings=wandb.Settings(**options),
            )
        except wandb.Error as error:
            raise InputError(f"logger: W&B did not start ({first_line(error)}); set logger.offline=true.") from None
        self._run.define_metric("*", step_metric="step")
        if mode == "online":
            say(f"W&B: {self._run.url}")

    def log(self, step: int, metrics: dict[str, float]) -> None:
        if self._run:
            self._run.log({"step": step, **metrics})

    def finish(self, failed: bool) -> None:
        if self._run:
            self._run.finish(exit_code=int(failed))
