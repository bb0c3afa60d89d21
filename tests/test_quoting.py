"""A path that Hydra can read only in quotes."""

import shlex
from functools import partial

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Transformer

from rwx_lightning import convert
from rwx_lightning.command_line import require_quotes
from rwx_lightning.errors import InputError
from tests.commands import in_process, lines, refusal
from tests.samples import answer, session, user, write


def advised(message):
    """The argument that a shell makes of the advice."""
    (argument,) = shlex.split(message.partition("for the shell: ")[2])
    return argument


@pytest.mark.parametrize("name", ["day=1.jsonl", "données.jsonl", "logs[1].jsonl", "it's (1).jsonl", "é$HOME!.jsonl"])
def test_a_command_works_once_its_advice_is_followed(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, [session("s", user("Hi"), answer("Yes."))], name)
    run = partial(in_process, convert, "output=out.jsonl")
    message = refusal(run, capsys, f"input={name}")
    assert message.startswith(f"Error: input: Hydra cannot read {name} as it stands")
    run(advised(message))
    assert [row["id"] for row in lines(tmp_path / "out.jsonl")] == ["s"]


@pytest.mark.parametrize("arguments", [["data.path=[é.jsonl, b.jsonl]"], ["-m", "data.path=é.jsonl,b.jsonl"]])
def test_a_list_and_a_sweep_keep_their_items(arguments):
    with pytest.raises(InputError) as refused:
        require_quotes(arguments)
    parsed = OverridesParser.create().parse_override(advised(str(refused.value)))
    values = list(parsed.sweep_iterator(Transformer.encode)) if "-m" in arguments else parsed.value()
    assert [value.strip("'") for value in values] == ["é.jsonl", "b.jsonl"]


def test_other_faults_are_left_to_hydra(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        in_process(convert, "input", "output=out.jsonl")
    assert "missing EQUAL" in capsys.readouterr().err
