"""Run the product's commands, as the studies' stages."""

import os
from pathlib import Path

from rwx_lightning.command_line import CommandLine
from rwx_lightning.evaluation.rollouts.comparison import Played
from rwx_lightning.improving.stages import launch

# Otherwise glibc maps each large tensor afresh, and the page faults cost as much as the arithmetic.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def run_command(name: str, *overrides: str, unless: Path | None = None) -> None:
    """`unless` is a file that the command writes last. If it exists, the command has run before."""
    if unless and unless.exists():
        return
    os.environ.update(_KEEP_MEMORY)
    if code := launch(CommandLine(name, overrides)):
        raise SystemExit(code)


def played(name: str, tasks: Path, output: Path, *overrides: str) -> Played:
    given = "task=rollouts", f"input={tasks}", f"output={output}", *overrides
    run_command("evaluate", *given, unless=output / "report.html")
    return Played.read(name, output / "sessions.jsonl")
