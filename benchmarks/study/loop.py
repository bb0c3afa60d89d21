"""The loop's stages, each one of the product's commands. A stage whose output exists is not run again."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.study.environment import Json, tasks
from benchmarks.study.scripted_hints import with_fix_hints, with_placebos
from benchmarks.workloads import write

# Otherwise glibc maps each large tensor afresh, and the page faults cost as much as the arithmetic.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def read_sessions(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _draw(run: Path | None, seed: int) -> int:
    """Which tasks a model's own sessions are on."""
    return 10 * seed + (2 if run else 1)


@dataclass(frozen=True)
class Preset:
    model: str
    sessions: int  # Sampled for each round.
    tested: tuple[int, int]  # Held-out tasks, and tasks on held-out tools.
    jobs: int  # Commands that run at once.


class Loop:
    def __init__(self, preset: Preset, folder: Path, split: str) -> None:
        self.preset, self.folder, self.split = preset, folder, split
        self._slots = threading.Semaphore(preset.jobs)

    def _run(self, product: Path, module: str, *arguments: object) -> None:
        if product.exists():
            return
        name, log = product.relative_to(self.folder).parts[0], self.folder / "logs"
        variables = _KEEP_MEMORY | {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // self.preset.jobs))}
        log.mkdir(parents=True, exist_ok=True)
        with self._slots, (log / f"{name}.txt").open("w") as output:
            start = time.monotonic()
            command = [sys.executable, "-m", module, *map(str, arguments)]
            if subprocess.run(command, stdout=output, stderr=output, env=os.environ | variables).returncode:
                raise SystemExit(f"{name} failed: see {output.name}")
        print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)

    def train(self, name: str, data: Path, start: Path | None, seed: int, *overrides: str) -> Path:
        run = self.folder / f"train-{name}"
        settings = [
            f"model.name={self.preset.model}",
            f"peft.start_from={start or 'null'}",
            f"data.path={data}",
            f"data.cache_dir={self.folder / 'tokens'}",
            *["data.val_fraction=0", "logger=none"],
            *["model.activation_checkpointing=false", "+model.template_kwargs.enable_thinking=false"],
        ]
        arguments = *settings, *overrides, f"seed={seed}", f"run_dir={run}"
        self._run(run / "curves.html", "rwx_lightning.train", *arguments)
        return run

    def _play(self, name: str, run: Path | None, seed: int, *parts: str) -> Path:
        """With no `run`, the stock model plays."""
        output, model = self.folder / name, run / "model" if run else self.preset.model
        self._run(output, "benchmarks.study.agent", model, output, seed, *parts)
        return output

    def collect(self, run: Path | None, seed: int) -> Path:
        """The model's own sessions, on tasks that are new in every seed and round."""
        name, part = f"sessions-{'rft' if run else 'stock'}@{seed}", f"train:{self.preset.sessions}:{_draw(run, seed)}"
        return self._play(name, run, seed, part) / "train.jsonl"

    def test(self, name: str, run: Path | None, seed: int) -> Path:
        on_tasks, on_tools = self.preset.tested
        parts = f"{self.split}-tasks:{on_tasks}:0", f"{self.split}-tools:{on_tools}:0"
        return self._play(f"{self.split}-{name}", run, seed, *parts)

    def with_rule_hints(self, seed: int) -> Path:
        """The stock model's sessions after `curate`, with every default."""
        sessions, output = self.collect(None, seed), self.folder / f"curated-stock@{seed}"
        self._run(output / "report.html", "rwx_lightning.curate", f"input={sessions}", f"output={output}")
        return output / "sessions.jsonl"

    def with_placebos(self, seed: int) -> Path:
        sessions = read_sessions(self.with_rule_hints(seed))
        return write(self.folder / f"placebo@{seed}.jsonl", with_placebos(sessions, seed))

    def with_fix_hints(self, run: Path, seed: int) -> Path:
        sessions = read_sessions(self.collect(run, seed))
        played = tasks("train", self.preset.sessions, _draw(run, seed))
        return write(self.folder / f"fix@{seed}.jsonl", map(with_fix_hints, sessions, played))

    def evaluate(self, name: str, sets: dict[str, Path]) -> dict:
        """It is always run anew, since arms may have been added. The first set is the baseline."""
        shutil.rmtree(output := self.folder / f"errors-{name}", ignore_errors=True)
        listed = ",".join(f"'{path}'" for path in sets.values())
        self._run(
            output / "report.html",
            "rwx_lightning.evaluate",
            "task=tool_errors",
            f"input=[{listed}]",
            f"output={output}",
        )
        return json.loads((output / "results.json").read_bytes())
