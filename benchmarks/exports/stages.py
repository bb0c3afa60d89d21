"""What the two benchmarks of this folder share."""

import gc
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from rwx_lightning import train
from rwx_lightning.command import FIXTURES

RESULTS = Path(__file__).parents[1] / "results"


def run(command: ModuleType, *overrides: str, unless: Path) -> None:
    """Run a command in this process. `unless` is a file that it writes last, so a stopped benchmark goes on."""
    if not unless.exists():
        with mock.patch.object(sys, "argv", [command.__name__, *overrides]):
            command.main()
        gc.collect()


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def split_fixtures(folder: Path) -> tuple[Path, list[dict[str, Any]]]:
    """A file of the packaged sessions to train on, and the others, which are every fourth group."""
    sessions = [{"group": session["id"]} | session for session in json_lines(FIXTURES)]
    groups = list(dict.fromkeys(session["group"] for session in sessions))
    held_out = set(groups[1::4])
    path = write_sessions(folder / "train.jsonl", [one for one in sessions if one["group"] not in held_out])
    return path, [one for one in sessions if one["group"] in held_out]


def write_sessions(path: Path, sessions: list[dict[str, Any]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(session) + "\n" for session in sessions))
    return path


def train_briefly(model: str, sessions: Path, run_dir: Path, steps: int, *overrides: str) -> None:
    """Imitation alone, at three sessions a step."""
    what = "+experiment=rft", f"model.name={model}", f"data.path={sessions}", f"run_dir={run_dir}"
    how = f"trainer.max_steps={steps}", "data.sessions_per_step=3", "data.val_fraction=0", "logger=none"
    run(train, *what, *how, "model.activation_checkpointing=false", *overrides, unless=run_dir / "model")
