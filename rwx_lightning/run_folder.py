"""The run folder. Nothing in it is replaced before the run has proved to be the one that it holds."""

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rwx_lightning.errors import InputError
from rwx_lightning.files import whole_file
from rwx_lightning.versions import Stored

Row = dict[str, Any]  # A step's metrics.

_HEADER = "# The settings of an rwx_lightning training run.\n"

# Where today's defaults depart from those of format 1, and the keys that it lacked, with what its runs did.
_CHANGED_DEFAULTS = ("teacher.weights", "teacher.earlier_hints", "trainer.max_epochs", "optim.lr", "peft.default_lr")
_ADDED_KEYS = {"loss.focus": "turn", "loss.divergence": "forward", "loss.gate": False, "privacy": "none"}

# These change where, how fast or for how long a run trains, not what a step learns. The data is compared by its tokens.
_FREE_ON_RESUME = re.compile(
    r"run_dir|error_pattern.*|opt_out_list|not_personal|logger\..*|checkpoint\..*|model\.(activation_checkpointing|chat_template)"
    r"|data\.(path|format.*|tools|bad_records|max_tokens|cache_dir)"
    r"|trainer\.(?!accumulate_grad_batches|gradient_clip|limit_train_batches).*"
)


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _write(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.model = path / "model"
        self.trained_sessions = path / "trained_sessions.txt"
        self.curves = path / "curves.html"
        self.failure = path / "failure.txt"
        self._checkpoints = path / "checkpoints"

    def checkpoint(self, step: int) -> Path:
        return self._checkpoints / f"step-{step:08d}.ckpt"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted(self._checkpoints.glob("step-*.ckpt"))

    def find_checkpoint(self, wanted: int | Path | None) -> Path:
        """By its step or its path, or else the latest."""
        self.format()
        saved = self.checkpoints()
        if not (self.config.is_file() and (saved or isinstance(wanted, Path))):
            raise InputError(f"run_dir: {self.path} holds no checkpoint; name a run's folder, or one job's of a sweep.")
        path = self.checkpoint(wanted) if isinstance(wanted, int) else wanted or saved[-1]
        if not path.is_file():
            steps = ", ".join(str(int(path.stem.removeprefix("step-"))) for path in saved)
            raise InputError(f"checkpoint: there is no {path}; the run has kept steps {steps}.")
        return path

    def format(self) -> int:
        return Stored.RUN.version_in(self.path, "run_dir")

    def _is_ours(self) -> bool:
        return self.config.is_file() and self.config.read_bytes().startswith(_HEADER.encode())

    def keep_earlier_defaults(self, config: dict[str, Any], overrides: list[str]) -> None:
        """A run begun in format 1 goes on with its own settings, wherever the command line leaves one to a default."""
        if self.format() > 1 or not (self._is_ours() and self.checkpoints()):
            return
        saved = _ADDED_KEYS | flatten(self.read_config())
        named = {override.lstrip("+~").partition("=")[0] for override in overrides}
        if "peft.default_lr" in named:
            named.add("optim.lr")
        for key in {*_CHANGED_DEFAULTS, *_ADDED_KEYS} - named:
            group, _, name = key.rpartition(".")
            (config[group] if group else config)[name] = saved[key]

    def resume_point(self, config: dict[str, Any]) -> Path | None:
        """The checkpoint to continue from, or None for a new run. Refuses a folder that either would damage."""
        is_ours = self._is_ours()
        if is_ours and (checkpoints := self.checkpoints()):
            before = _ADDED_KEYS | flatten(self.read_config())
            now = flatten(config)
            for key in before:
                if before.get(key) != now.get(key) and not _FREE_ON_RESUME.fullmatch(key):
                    raise InputError(
                        f"{key}: the run in {self.path} has {before.get(key)!r}, not {now.get(key)!r}; "
                        "restore it to resume, or name a new run_dir."
                    )
            if not zipfile.is_zipfile(checkpoints[-1]):
                raise InputError(f"run_dir: {checkpoints[-1]} is damaged; remove it to resume from the one before.")
            return checkpoints[-1]
        precious = [self.model] if is_ours else [self.config, self.metrics, self.summary, self.model, self._checkpoints]
        if found := next((path for path in precious if path.exists()), None):
            raise InputError(f"run_dir: {found} exists, and there is no run to resume; name a new run_dir.")
        return None

    def read_config(self) -> dict[str, Any]:
        config: Any = OmegaConf.to_container(OmegaConf.load(self.config))
        return dict(config)

    def write_config(self, config: dict[str, Any]) -> None:
        if not self.checkpoints():  # A resumed run stays in the format that it began in.
            Stored.RUN.mark(self.path)
        _write(self.config, _HEADER + OmegaConf.to_yaml(config))

    def write_trained_sessions(self, fingerprints: list[str]) -> None:
        _write(self.trained_sessions, "".join(f"{fingerprint}\n" for fingerprint in fingerprints))

    def read_summary(self) -> dict[str, Any]:
        return json.loads(self.summary.read_bytes()) if self.summary.exists() else {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        _write(self.summary, json.dumps(summary, indent=2) + "\n")

    def read_metrics(self) -> list[Row]:
        """A last line that a kill cut short is not a row."""
        text = self.metrics.read_text() if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def history(self) -> list[Row]:
        """The rows, after the held-out metrics from before training as step 0."""
        before = self.read_summary().get("before")
        return [{"step": 0, **before}, *self.read_metrics()] if before else self.read_metrics()

    def rewind_metrics(self, step: int) -> None:
        """Drop the rows after `step`: a resumed run takes those steps again."""
        rows = "".join(json.dumps(row) + "\n" for row in self.read_metrics() if row["step"] <= step)
        _write(self.metrics, rows)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """Start the row of `step`, or add to it if it is the last one."""
        with self.metrics.open("r+b") as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(0, end - 2**14))
            last = b"".join(file.readlines()[-1:])
            row: dict[str, float] = {"step": step}
            if last and (previous := json.loads(last))["step"] == step:
                row = previous
                file.seek(end - len(last))
            file.write(json.dumps(row | metrics).encode() + b"\n")
            file.truncate()
