"""The `convert` command, as a fixture."""

import json

import pytest

from rwx_lightning import convert as command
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
