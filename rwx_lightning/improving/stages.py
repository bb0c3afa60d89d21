"""Run a command as a stage: once, in a process of its own, so that each gets the whole device."""

import hashlib
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rwx_lightning.command_line import CommandLine, key_of
from rwx_lightning.console import tell
from rwx_lightning.errors import InputError, TerminatedError
from rwx_lightning.files import write_whole
from rwx_lightning.logs.sources import find_files

_DONE = ".done.json"  # In a finished stage's folder. It holds what the stage was made from.
# These change how fast a stage runs, and not what it makes.
_FREE_KEYS = {"rollouts.concurrency", "model.max_tokens", "data.max_tokens", "judge.concurrency"}


def run_stage(
    title: str, command: CommandLine, reads: Path, folder: Path, check: Callable[[Path], None] = lambda folder: None
) -> Path:
    """Run `command`, which writes to `folder`, unless it has finished before. If it was stopped, it resumes itself.

    `check` may raise to refuse what it wrote, and the stage is then not finished.
    """
    overrides = [override for override in command.overrides if key_of(override) not in _FREE_KEYS]
    made_from = {"overrides": overrides, "input": _digest(reads)}
    done = folder / _DONE
    if done.is_file():
        earlier = json.loads(done.read_bytes())
        if changed := set(overrides) ^ set(earlier["overrides"]):
            key = key_of(min(changed))
            raise InputError(f"{key}: {folder} was made with another value; restore it, or name a new output.")
        if earlier["input"] != made_from["input"]:
            raise InputError(f"input: {folder} was made from other data; restore it, or name a new output.")
        return folder

    command = command.changed({"run_dir" if command.name == "train" else "output": folder})
    tell("")
    tell(f"==> {title}")
    start = time.monotonic()
    if launch(command):
        raise InputError(f"{title}: the stage failed; mend the cause above, and run again to resume. It ran: {command}")
    check(folder)
    write_whole(done, json.dumps(made_from))
    tell(f"{title}: done in {time.monotonic() - start:,.0f} s.")
    return folder


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in find_files(path, "input"):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def launch(command: CommandLine) -> int:
    """The exit code. A request to stop is passed on, so that training saves first."""
    with subprocess.Popen([sys.executable, *command.arguments]) as process:
        earlier_handler = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            code = process.wait()
        finally:
            signal.signal(signal.SIGTERM, earlier_handler)
    if code in (-signal.SIGTERM, 128 + signal.SIGTERM):
        raise TerminatedError("Stopped. Run the same command again to resume.")
    return code
