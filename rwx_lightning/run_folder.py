"""The run folder: where a run keeps its settings, metrics, checkpoints and model."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rwx_lightning.errors import InputError
from rwx_lightning.files import write_whole
from rwx_lightning.versions import Stored

Row = dict[str, Any]  # A step's metrics.

_HEADER = "# The settings of an rwx_lightning training run.\n"
_LONGEST_ROW_BYTES = 2**14


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"loss": {"lambda": 1}}` becomes `{"loss.lambda": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _write_lines(path: Path, lines: list[str]) -> None:
    write_whole(path, "".join(f"{line}\n" for line in lines))


class RunFolder:
    """Names the files of one run, and reads and writes them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.model = path / "model"
        self.trained_sessions = path / "trained_sessions.txt"
        self.inherited_sessions = path / "inherited_sessions.txt"
        self.curves = path / "curves.html"
        self.failure = path / "failure.txt"
        self.checkpoint_folder = path / "checkpoints"

    @classmethod
    def of_model(cls, name: str | Path) -> "RunFolder":
        """The run that a model's name stands for, whether it names the run or its `model` folder. It may not exist."""
        folder = Path(name).expanduser()
        return cls(folder.parent if folder.name == "model" else folder)

    def checkpoint(self, step: int) -> Path:
        return self.checkpoint_folder / f"step-{step:08d}.ckpt"

    def checkpoints(self) -> list[Path]:
        """Oldest first. Those of a sharded run are folders."""
        return sorted(self.checkpoint_folder.glob("step-*.ckpt"))

    def find_checkpoint(self, wanted: int | Path | None) -> Path:
        """By its step or its path, or else the latest."""
        self.format()
        saved = self.checkpoints()
        if not (self.config.is_file() and (saved or isinstance(wanted, Path))):
            raise InputError(f"run_dir: {self.path} holds no checkpoint; name a run's folder, or one job's of a sweep.")
        if isinstance(wanted, int):
            wanted = self.checkpoint(wanted)
        path = wanted or saved[-1]
        if not path.exists():
            steps = ", ".join(str(int(path.stem.removeprefix("step-"))) for path in saved)
            raise InputError(f"checkpoint: there is no {path}; the run has kept steps {steps}.")
        return path

    def format(self) -> int:
        return Stored.RUN.version_in(self.path, "run_dir")

    def is_ours(self) -> bool:
        """Whether `train` wrote its config.yaml, and not some other program."""
        return self.config.is_file() and self.config.read_bytes().startswith(_HEADER.encode())

    def read_config(self) -> dict[str, Any]:
        config: Any = OmegaConf.to_container(OmegaConf.load(self.config))
        return dict(config)

    def write_config(self, config: dict[str, Any]) -> None:
        if not self.checkpoints():  # A resumed run stays in the format that it began in.
            Stored.RUN.mark(self.path)
        write_whole(self.config, _HEADER + OmegaConf.to_yaml(config))

    def write_trained_sessions(self, fingerprints: list[str]) -> None:
        _write_lines(self.trained_sessions, fingerprints)

    def write_inherited_sessions(self, fingerprints: Collection[str]) -> None:
        if fingerprints:
            _write_lines(self.inherited_sessions, sorted(fingerprints))
        else:  # An earlier start, which saved no checkpoint, may have had another ancestor.
            self.inherited_sessions.unlink(missing_ok=True)

    def read_inherited_sessions(self) -> set[str]:
        """The fingerprints of the sessions that the run's starting model had been trained on."""
        if not self.inherited_sessions.is_file():
            return set()
        return set(self.inherited_sessions.read_text().split())

    def all_trained_sessions(self) -> set[str] | None:
        """Those of the run and of all its ancestors. None if the folder has no such record."""
        if not self.trained_sessions.is_file():
            return None
        return set(self.trained_sessions.read_text().split()) | self.read_inherited_sessions()

    def read_summary(self) -> dict[str, Any]:
        if not self.summary.exists():
            return {}
        return dict(json.loads(self.summary.read_bytes()))

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_whole(self.summary, json.dumps(summary, indent=2) + "\n")

    def read_metrics(self) -> list[Row]:
        if not self.metrics.exists():
            return []
        *whole_lines, _ = self.metrics.read_text().split("\n")  # A last line that a kill cut short is not a row.
        return [json.loads(line) for line in whole_lines]

    def history(self) -> list[Row]:
        """The rows, after the held-out metrics from before training as step 0."""
        rows = self.read_metrics()
        if before := self.read_summary().get("before"):
            rows.insert(0, {"step": 0, **before})
        return rows

    def rewind_metrics(self, step: int) -> None:
        """Drop the rows after `step`: a resumed run takes those steps again."""
        rows = "".join(json.dumps(row) + "\n" for row in self.read_metrics() if row["step"] <= step)
        write_whole(self.metrics, rows)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """Start the row of `step`, or add to it if it is the last one."""
        with self.metrics.open("r+b") as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(0, end - _LONGEST_ROW_BYTES))
            last = b"".join(file.readlines()[-1:])
            row: dict[str, float] = {"step": step}
            if last and json.loads(last)["step"] == step:
                row = json.loads(last)
                file.seek(end - len(last))
            file.write(json.dumps(row | metrics).encode() + b"\n")
            file.truncate()
