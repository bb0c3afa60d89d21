"""Run a command as a stage: once, in a process of its own, so that each gets the whole device."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

from rwx_lightning.command_line import CommandLine, key_of
from rwx_lightning.console import tell
from rwx_lightning.errors import InputError, TerminatedError
from rwx_lightning.files import write_whole

_DONE = ".done.json"  # In a finished stage's folder. It holds the overrides that the stage ran with.
# These change how fast a stage runs, and not what it makes.
_FREE_KEYS = {"rollouts.concurrency", "rollouts.timeout", "model.max_tokens", "data.max_tokens", "judge.concurrency"}


def run_stage(title: str, command: CommandLine, folder: Path) -> Path:
    """Run `command`, which writes to `folder`, unless it has finished before. If it was stopped, it resumes itself."""
    overrides = [override for override in command.overrides if key_of(override) not in _FREE_KEYS]
    done = folder / _DONE
    if done.is_file():
        if changed := set(overrides) ^ set(json.loads(done.read_bytes())):
            raise InputError(
                f"{key_of(min(changed))}: {folder} was made with another value; restore it, or name a new output."
            )
        tell(f"{title}: done earlier.")
        return folder

    command = command.changed({"run_dir" if command.name == "train" else "output": folder})
    tell("")
    tell(f"==> {title}")
    start = time.monotonic()
    if launch(command):
        raise InputError(f"{title}: the stage failed; mend the cause above, and run again to resume. It ran: {command}")
    write_whole(done, json.dumps(overrides))
    tell(f"{title}: done in {time.monotonic() - start:,.0f} s.")
    return folder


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
