"""The `convert` command and its reader, as fixtures."""

import json

import pytest

from rwx_lightning import convert as command
from rwx_lightning.logs.reader import Reader
from tests.commands import in_process
from tests.samples import write


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Converts records or a path, and checks that converting the result changes nothing."""
    monkeypatch.chdir(tmp_path)

    def run(source, *overrides):
        path = write(tmp_path, source, "in.jsonl") if isinstance(source, list) else source
        in_process(command, f"input='{path}'", "output=out.jsonl", *overrides)
        in_process(command, "input=out.jsonl", "output=again.jsonl")
        assert (tmp_path / "again.jsonl").read_bytes() == (tmp_path / "out.jsonl").read_bytes()
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]

    return run


@pytest.fixture
def set_aside():
    """The reasons for what `read` set aside."""
    return []


@pytest.fixture
def read(tmp_path, set_aside):
    """Reads records or a path, which is quicker than converting them."""

    def run(source):
        path = write(tmp_path, source, "in.jsonl") if isinstance(source, list) else source
        reader = Reader(path, set_aside=lambda record: set_aside.append(record["reason"]))
        return [json.loads(line) for _, line in reader.lines()]

    return run
