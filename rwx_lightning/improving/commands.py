"""The command line of each stage, from the settings of `improve`."""

import json
from pathlib import Path
from typing import Any

from hydra import compose

from rwx_lightning.command_line import CommandLine, override
from rwx_lightning.errors import blaming
from rwx_lightning.run_folder import RunFolder, flatten
from rwx_lightning.settings.improving import ImproveSettings


class Commands:
    """The user's own overrides for a command come last, and so win."""

    def __init__(self, settings: ImproveSettings) -> None:
        self._settings = settings
        for name in ("curate", "train", "evaluate"):  # A misspelt key should not come to light only hours later.
            with blaming(name, f"give overrides as python -m rwx_lightning.{name} takes them"):
                compose(name, getattr(settings, name))

    def play(self, model: str, tasks: Path, seed: int) -> CommandLine:
        given = self._settings.model_dump(include={"env", "mcp", "rollouts"}, exclude_none=True)
        return self._command(
            "evaluate", given | {"task": "rollouts", "input": tasks, "seed": seed} | self._model(model)
        )

    def curate(self, sessions: Path) -> CommandLine:
        return self._command("curate", {"input": sessions} | self._privacy() | self._judge())

    def train(self, experiment: str, start: str, sessions: Path, val_fraction: float) -> CommandLine:
        data = {"path": sessions, "val_fraction": val_fraction}
        values = {"data": data, "seed": self._settings.seed} | self._privacy()
        folder = Path(start).expanduser()
        if RunFolder(folder).model.is_dir():
            folder = RunFolder(folder).model
        if (folder / "adapter_config.json").is_file():
            values |= self._going_on_from(folder)
        else:
            values |= self._model(str(folder) if folder.is_dir() else start)
        return self._command("train", values, f"+experiment={experiment}")

    def regenerate(self, model: str, baseline: str, sessions: Path, saved: Path | None = None) -> CommandLine:
        values = {"task": "regenerate", "input": sessions, "seed": self._settings.seed}
        values["regenerate"] = {"baseline": baseline, "generations": saved}
        if self._settings.privacy != "none":
            values |= self._privacy()
        return self._command("evaluate", values | self._model(model) | self._judge())

    def _going_on_from(self, adapter: Path) -> dict[str, Any]:
        """The new adapter must have the shape of this one, and be trained under the template that it played with."""
        config = json.loads((adapter / "adapter_config.json").read_bytes())
        values = self._model(config["base_model_name_or_path"])
        if (template := adapter / "chat_template.jinja").is_file():
            values["model"].setdefault("chat_template", template)
        shape = {"r": config["r"], "alpha": config["lora_alpha"], "target_modules": config["target_modules"]}
        return values | {"peft": shape | {"start_from": adapter}}

    def _model(self, name: str) -> dict[str, Any]:
        return {"model": self._settings.model.model_dump(exclude_none=True) | {"name": name}}

    def _privacy(self) -> dict[str, Any]:
        return self._settings.model_dump(include={"privacy", "not_personal"})

    def _judge(self) -> dict[str, Any]:
        if not self._settings.judge.base_url:
            return {}
        return {"judge": self._settings.judge.model_dump(exclude_none=True)}

    def _command(self, name: str, values: dict[str, Any], *more: str) -> CommandLine:
        # `++` also sets a key that the defaults lack, such as one in `model.template_kwargs`.
        ours = ["++" + override(key, value) for key, value in flatten(values).items()]
        return CommandLine(name, (*more, *ours, *getattr(self._settings, name)))
