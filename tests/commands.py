"""Run the commands as a user does, and read what they write."""

import json
import os
import subprocess
import sys
from unittest import mock

import pytest
from safetensors.torch import load_file

from tests.preloading import PreloadedPython
from tests.samples import ROOT

preloaded_python = PreloadedPython()


def in_process(module, *overrides):
    with mock.patch.object(sys, "argv", ["command", *map(str, overrides)]):
        module.main()


def start(folder, *arguments, path=ROOT, fresh=None, **variables):
    """Run `python ARGUMENTS`. Unless `fresh` says, `train` and the tests' own modules start with torch preloaded."""
    arguments = list(map(str, arguments))
    if fresh is None:
        fresh = not " ".join(arguments).startswith(("-m rwx_lightning.train", "-m tests."))
    environment = os.environ | {"PYTHONPATH": str(path)} | variables
    environment.pop("WANDB_SERVICE", None)  # That of an earlier run in this process.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    if fresh:
        return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, **pipes)
    return preloaded_python.start(arguments, cwd=folder, env=environment, **pipes)


def finish(process, code=0):
    """What it printed, once it and all that it started have ended."""
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code, errors[-3000:]
    return errors if code else output


def program(folder, *arguments, **options):
    return finish(start(folder, *arguments, **options))


def weights(run):
    return load_file(next(run.glob("model/*.safetensors")))


def rows(run):
    return lines(run / "metrics.jsonl")


def losses(run):
    return [row["train/loss"] for row in rows(run)]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def refusal(train, capsys, *overrides):
    with pytest.raises(SystemExit) as stop:
        train(*overrides)
    assert stop.value.code == 1
    (message,) = capsys.readouterr().err.splitlines()
    return message


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
