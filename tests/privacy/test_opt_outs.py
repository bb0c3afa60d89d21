"""Opt-outs and personal data stay out of every command's output, the training data and the token cache."""

import gc
import json
import os
import stat
from functools import partial

import pytest

from rwx_lightning import InputError
from rwx_lightning import convert as convert_command
from rwx_lightning import curate as curate_command
from rwx_lightning import preview as preview_command
from rwx_lightning import review as review_command
from rwx_lightning.privacy.opt_outs import OptOuts
from rwx_lightning.privacy.pseudonyms import key_file
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing import cache
from tests.commands import in_process, lines, refusal
from tests.harness import prepared, turns_of
from tests.samples import answer, session, tiny_tokenizer, user, write
from tests.tickets import update

ADDRESS = "ines.varga@fastmail.fm"
PLAIN = [
    session(name, user(f"I am {name}."), *update("low", error), answer(f"Hello, {name}."), user_id=name)
    for name, error in (("stays", None), ("also", None), ("leaves", "Error: locked"))
]
PERSONAL = session(ADDRESS, user(f"Write to {ADDRESS}."), answer(f"I wrote to {ADDRESS}."), user_id=ADDRESS.title())


@pytest.fixture(autouse=True)
def _list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "users.txt").write_text(f"LEAVES\n{ADDRESS}\n")


def trained_text(folder, sessions, **options):
    tokenizer = tiny_tokenizer()
    return " ".join(
        tokenizer.decode(turn.targets) for turn in turns_of(prepared(folder, sessions, tokenizer, **options))
    )


def test_the_list_holds_in_every_command(tmp_path, train, evaluate, model_folder, capsys):
    path = write(tmp_path, PLAIN)
    listed = "opt_out_list=users.txt"
    in_process(convert_command, f"input={path}", "output=out.jsonl", listed)
    assert [row["id"] for row in lines(tmp_path / "out.jsonl")] == ["stays", "also"]
    errors = evaluate("tool_errors", path, listed)
    assert (errors["calls"], errors["failures"]) == (2, 0)
    train(f"data.path={path}", listed)
    assert "Left out: 1 opted out" in capsys.readouterr().out
    in_process(preview_command, f"data.path={path}", f"model.name={model_folder}", listed)
    page = tmp_path / "preview.html"
    assert "leaves" not in page.read_text()
    assert stat.S_IMODE(page.stat().st_mode) == 0o600


@pytest.mark.parametrize("text", ["", "\n \n", "[]", '""\r\n', "user_id\n", '{"users": []}'])
def test_an_empty_list_is_refused(tmp_path, text):
    (tmp_path / "users.txt").write_text(text)
    with pytest.raises(InputError, match="names no user"):
        trained_text(tmp_path, PLAIN, opt_out_list="users.txt")


@pytest.mark.parametrize("text", ['{"user_id":"leaves"}', '[{"id": "leaves"}]', "users:\n  - leaves", "leaves # asked"])
def test_a_list_in_another_shape(tmp_path, text):
    (tmp_path / "users.txt").write_text(text)
    assert OptOuts(tmp_path / "users.txt").reason(Session.model_validate(PLAIN[2])) == "opted out"


def test_an_opt_out_that_convert_met_reaches_the_project(tmp_path):
    for sessions in (PLAIN, [*PLAIN[:2], PLAIN[2] | {"opted_out": True}]):
        in_process(convert_command, f"input={write(tmp_path, sessions)}", "output=converted.jsonl")
        in_process(curate_command, "input=converted.jsonl", "output=curated")
        in_process(review_command, "action=open", "input=curated/sessions.jsonl", "output=project", "serve=false")
    assert [row["id"] for row in lines(tmp_path / "project/traces.jsonl")] == ["stays", "also"]


def test_the_list_holds_after_the_id_is_hashed(tmp_path, curate):
    kept = list(curate([*PLAIN, PERSONAL], "privacy=pseudonymize")[0].values())
    assert ADDRESS not in json.dumps(kept).lower()
    assert "I wrote" in trained_text(tmp_path, kept)
    assert "I wrote" not in trained_text(tmp_path, kept, opt_out_list="users.txt")
    key_file().write_bytes(b"of another machine")
    with pytest.raises(InputError, match="hashed with a key"):
        trained_text(tmp_path, kept, opt_out_list="users.txt", seed=1, focus="turn")


def test_training_runs_the_privacy_stage_once(tmp_path, curate):
    assert "I wrote" not in trained_text(tmp_path, [*PLAIN, PERSONAL])
    assert ADDRESS in trained_text(tmp_path, [PERSONAL], privacy="none")
    assert ADDRESS in trained_text(tmp_path, [PERSONAL], not_personal=[ADDRESS])
    disguised = trained_text(tmp_path, [PERSONAL], privacy="pseudonymize")
    assert "I wrote" in disguised
    assert ADDRESS not in disguised
    with pytest.raises(InputError, match="1 of 1 sessions hold personal data; privacy=pseudonymize"):
        trained_text(tmp_path, [PERSONAL])

    (cleared,) = curate([PERSONAL], f"not_personal=['{ADDRESS}']")[0].values()
    assert ADDRESS in trained_text(tmp_path, [cleared])
    cleared["messages"][-1]["reasoning_content"] = "Added since."
    assert ADDRESS not in trained_text(tmp_path, [*PLAIN, cleared])
    (unchecked,) = curate([PERSONAL], "privacy=none")[0].values()
    assert ADDRESS not in trained_text(tmp_path, [*PLAIN, unchecked])


def test_the_token_cache_keeps_only_what_is_current(tmp_path, monkeypatch):
    def entries():
        return {path.parent for path in tmp_path.glob("cache/*/tokens.arrow")}

    def prepare(sessions, folder=tmp_path, **options):
        gc.collect()  # An entry is kept while a data module reads it.
        return prepared(folder, sessions, tiny_tokenizer(), cache_dir=tmp_path / "cache", **options).store.path.parent

    both = {prepare(PLAIN), prepare(PLAIN, focus="turn")}
    assert entries() == both
    assert len(both) == 2
    assert {prepare(PLAIN, opt_out_list="users.txt")} == entries()
    first = prepare(PLAIN[:2])
    assert {first} == entries()

    other = tmp_path / "other"
    other.mkdir()
    assert {first, prepare(PLAIN, other)} == entries()
    (other / "sessions.jsonl").unlink()
    assert {prepare(PLAIN[:2])} == entries()
    os.utime(first, (0, 0))
    assert {prepare(PLAIN, other)} == entries()
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    running = prepared(other, PLAIN, tiny_tokenizer(), cache_dir=tmp_path / "cache")
    assert {prepare(PLAIN[:2]), running.store.path.parent} == entries()
    del running
    assert {prepare(PLAIN[:2])} == entries()


@pytest.mark.parametrize("reopened", [True, False])
def test_a_session_that_a_new_curate_dropped_leaves_its_project(tmp_path, curate, capsys, reopened):
    review = partial(in_process, review_command)
    curate([*PLAIN, PERSONAL], "privacy=pseudonymize")
    review("action=open", "input=curated/sessions.jsonl", "output=project", "serve=false")
    assert len(lines(tmp_path / "project/traces.jsonl")) == 4
    curate([*PLAIN[:2], PLAIN[2] | {"opted_out": True}, PERSONAL | {"opted_out": True}], "privacy=pseudonymize")
    if reopened:
        review("action=open", "output=project", "serve=false")
        assert [row["id"] for row in lines(tmp_path / "project/traces.jsonl")] == ["stays", "also"]
    collect = "action=collect", "input=project", "output=out"
    review(*collect, "keep_unedited=true")
    assert [row["id"] for row in lines(tmp_path / "out/sessions.jsonl")] == ["stays", "also"]
    capsys.readouterr()
    assert "has no edit to train on" in refusal(review, capsys, *collect)
    assert len(lines(tmp_path / "out/sessions.jsonl")) == 2
