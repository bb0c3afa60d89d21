"""Only a judge or a server needs the `openai` package, and without it they say which extra to install."""

import sys
from functools import partial

import pytest

from tests.commands import lines, program, refusal
from tests.samples import FIXTURES, write
from tests.servers import ScriptedJudge, serving

RAW = lines(FIXTURES.with_name("raw.jsonl"))[:4]
FLAGGED = lines(FIXTURES)[:2]
ADVICE = "needs the package openai; install it with: pip install 'rwx-lightning[judge]'"


def run_without_openai(folder, command, *overrides):
    """Run a command in a new process, so that an import at the top of any module fails too."""
    script = f"import sys; sys.modules['openai'] = None; from rwx_lightning.{command} import main; main()"
    program(folder, "-c", script, *overrides)


@pytest.fixture
def without_openai(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)


def test_curating_by_rule_works(tmp_path):
    run_without_openai(tmp_path, "curate", f"input={write(tmp_path, RAW)}", "output=curated")
    assert lines(tmp_path / "curated/sessions.jsonl")


def test_evaluating_a_local_model_works(tmp_path, model_folder):
    options = [f"input={write(tmp_path, FLAGGED)}", "output=out", f"model.name={model_folder}"]
    run_without_openai(tmp_path, "evaluate", "task=regenerate", "regenerate.max_new_tokens=2", *options)
    assert lines(tmp_path / "out/generations.jsonl")


@pytest.mark.usefixtures("without_openai")
def test_a_judge_names_the_extra_before_any_work(curate, tmp_path, capsys):
    message = refusal(partial(curate, RAW, judge=ScriptedJudge()), capsys)
    assert message == f"Error: judge.base_url {ADVICE}"
    assert not list(tmp_path.glob("curated/*.jsonl"))


@pytest.mark.usefixtures("without_openai")
@pytest.mark.parametrize(("key", "more"), [("server", []), ("judge", ["judge.model=first"])])
def test_evaluate_names_the_extra_before_it_generates(evaluate, model_folder, tmp_path, capsys, key, more):
    with serving(ScriptedJudge()) as address:
        options = [f"model.name={model_folder}", f"{key}.base_url={address}", *more]
        message = refusal(partial(evaluate, "regenerate", FLAGGED), capsys, *options)
    assert message == f"Error: {key}.base_url {ADVICE}"
    assert not (tmp_path / "evaluated/generations.jsonl").exists()
