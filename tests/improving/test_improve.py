"""`improve`. Its stages run in this process, which saves importing torch for each."""

import importlib
import json
from functools import partial
from pathlib import Path

import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from rwx_lightning import improve as improve_command
from rwx_lightning.command_line import override
from rwx_lightning.improving import stages
from tests.commands import in_process, lines, refusal
from tests.samples import FIXTURES, answer, call, hinted, session, user, write
from tests.servers import completion, serving

TASKS = [{"prompt": f"Task {number}"} for number in range(40)]


@pytest.fixture
def improve(tmp_path, model_folder, monkeypatch):
    """Returns results.json. `improve.launched` has each stage's keys, and `improve.stand_ins` may replace a command."""
    monkeypatch.chdir(tmp_path)

    def launch(command):
        keys = dict(written.lstrip("+").split("=", 1) for written in command.overrides)
        run.launched.append(keys)
        if stand_in := run.stand_ins.get(command.name):
            return stand_in(keys)
        GlobalHydra.instance().clear()
        in_process(importlib.import_module(f"rwx_lightning.{command.name}"), *command.overrides)
        return 0

    def run(source, *overrides):
        path = write(tmp_path, source, "input.jsonl") if isinstance(source, list) else source
        training = "train='logger=none trainer.accelerator=cpu trainer.max_steps=1'"
        in_process(improve_command, f"input={path}", "output=out", f"model.name={model_folder}", training, *overrides)
        return json.loads((tmp_path / "out/results.json").read_text())

    run.launched = []
    run.stand_ins = {}
    monkeypatch.setattr(stages, "launch", launch)
    return run


def playing(skills):
    """In place of `evaluate`: a model solves the share of the tasks that `skills` gives its folder, or else a fifth."""

    def play(keys):
        tasks = lines(Path(keys["input"]))
        skill = skills.get("/".join(Path(keys["model.name"]).parts[-2:]), 0.2)
        sessions = []
        for number, task in enumerate(tasks):
            is_solved = number < skill * len(tasks)
            turn = answer(f"Yes, {keys['seed']}.") if is_solved else answer("No.", **hinted("Say yes."))
            facts = {"task": task["prompt"], "prompt_messages": 1, "ended": "the agent finished"}
            outcome = "success" if is_solved else "failure"
            sessions.append(session(f"s{number}", user(task["prompt"]), turn, outcome=outcome, rollout=facts))
        Path(keys["output"]).mkdir(parents=True)
        write(keys["output"], sessions)

    return play


def test_rounds_promote_only_a_better_model_and_resume(improve, tmp_path, capsys, page):
    skills = {"round-1/rft": 0.7, "round-1/opsd": 0.9, "round-2/rft": 0.3, "round-2/opsd": 1.0}
    improve.stand_ins = {"evaluate": playing(skills), "train": lambda keys: 1}
    given = "env=tests.worlds.Chatty", "held_out=0.5"
    assert "Round 1: train rft: the stage failed" in refusal(partial(improve, TASKS), capsys, *given)

    del improve.stand_ins["train"]
    improve.launched.clear()
    results = improve(TASKS, *given, "rounds=2")
    first, second = results["rounds"]
    assert [found["against_start"]["rft"]["verdict"] for found in (first, second)] == ["better", "worse"]
    assert second["against_start"]["opsd"]["change"]["value"] > 0  # But it may be chance.
    assert (first["promoted"], second["promoted"]) == (str(tmp_path / "out/round-1/opsd"), None)
    assert [keys.get("experiment") for keys in improve.launched[:4]] == ["rft", None, "opsd", None]
    assert improve.launched[-2]["peft.start_from"] == str(tmp_path / "out/round-1/opsd/model")

    out = tmp_path / "out"
    weights = "adapter_model.safetensors"
    assert (out / "best" / weights).read_bytes() == (out / "round-1/opsd/model" / weights).read_bytes()
    trained = set((out / "round-1/opsd/trained_sessions.txt").read_text().split())
    assert set((out / "best/trained_sessions.txt").read_text().split()) == trained
    assert set((out / "round-2/rft/inherited_sessions.txt").read_text().split()) == trained
    training, held_out = (lines(out / "tasks" / name) for name in ("training.jsonl", "held_out.jsonl"))
    assert sorted(map(str, training + held_out)) == sorted(map(str, TASKS))

    improve.launched.clear()
    assert improve(TASKS, *given, "rounds=2", "rollouts.concurrency=2") == results
    assert not improve.launched
    assert "rollouts.samples: " in refusal(partial(improve, TASKS), capsys, *given, "rounds=2", "rollouts.samples=2")
    assert "was made from other data" in refusal(partial(improve, TASKS[5:]), capsys, *given, "rounds=2")
    assert "has more rounds" in refusal(partial(improve, TASKS), capsys, *given)

    page.goto((out / "report.html").as_uri())
    assert page.text_content(".verdict").startswith("The best model is round 1 opsd, in out/best.")
    assert "It is better than the starting model: its task success is " in results["answer"]
    assert f"rwx_lightning.export run_dir={out / 'round-1/opsd'}" in results["next_step"]
    assert page.locator("tr", has_text="round 2 rft against round 1 opsd").text_content().endswith("worse")
    page.get_by_role("link", name="round 1 opsd against round 1 rft").click()
    assert page.text_content("h2") == "Tasks that changed"


def test_a_stage_with_many_incomplete_sessions_is_not_finished(improve, capsys):
    tasks = [{"prompt": f"Task {number}", "fault": "reset" if number % 2 else None} for number in range(12)]
    with serving(lambda path, request: completion("Done.")) as address:
        given = "env=tests.worlds.Fragile", "held_out=0.5", f"evaluate='server.base_url={address}'"
        for _ in range(2):
            assert "sessions could not be played" in refusal(partial(improve, tasks), capsys, *given)
    assert len(improve.launched) == 2


def test_logs_with_no_mistake_are_refused_before_training(improve, capsys):
    assert "no turn is flagged" in refusal(partial(improve, [session("s", user("Hi"), answer("Hello."))]), capsys)


def test_with_no_success_nothing_is_trained(improve, tmp_path):
    tasks = [{"prompt": f"Task {number}, hinted"} for number in range(6)]
    playing_briefly = "rollouts.max_turns=1", "rollouts.max_new_tokens=3"
    results = improve(tasks, "env=tests.worlds.Chatty", "held_out=0.5", *playing_briefly, "+model.template_kwargs.a=1")
    assert (results["best"], results["rounds"][0]["against_start"]) == (None, {})
    assert "nothing was trained" in str(results["notes"])
    assert not (tmp_path / "out/best").exists()


def test_logs_are_compared_on_held_out_turns(improve, tmp_path):
    results = improve(FIXTURES, "evaluate='regenerate.max_new_tokens=2 regenerate.unflagged=2 regenerate.samples=1'")
    (only,) = results["rounds"]
    assert [result["verdict"] for result in only["against_start"].values()] == ["unclear", "unclear"]
    assert only["opsd_against_rft"]["change"]["value"] == 0
    assert json.loads((tmp_path / "out/round-1/opsd-against-rft/results.json").read_text())["held_out"] is True
    assert results["best"] is None
    assert results["answer"].startswith("No model is promoted. The closest, round 1 ")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["rounds=2"], "rounds: a second round needs"),
        (["env=a.B", "train='optim.rate=1'"], "train: Could not override 'optim.rate'"),
        (["env=a.B", "held_out=input.jsonl"], "is in the input too"),
        (["env=a.B", "held_out=0.0001"], "leave none on one side"),
        (["env=a.B", "output=."], "input is inside it"),
    ],
)
def test_a_mistake_is_refused_before_any_stage(improve, capsys, overrides, cause):
    assert cause in refusal(partial(improve, TASKS), capsys, *overrides)
    assert not improve.launched


@pytest.mark.parametrize(
    "value", ["a b", "it's", "1e3", "null", "a\\", "${x}", "é=[", None, True, 1e-5, ["a,b", 2], []]
)
def test_a_value_survives_the_command_line(value):
    parsed = OverridesParser.create().parse_override(override("key", value)).value()
    assert OmegaConf.to_container(OmegaConf.create({"key": parsed}), resolve=True) == {"key": value}


def test_a_continued_run_is_not_evaluated_on_what_its_ancestors_trained_on(train, evaluate, model_folder, tmp_path):
    mistakes = [session(f"s{n}", user(f"Search {n}"), call("{}", **hinted()), answer("No.")) for n in range(12)]
    train("trainer.max_steps=1", f"data.path={write(tmp_path, mistakes[:8])}", "data.val_fraction=0", run_dir="first")
    everything = write(tmp_path, mistakes)
    continuing = "trainer.max_steps=1", f"data.path={everything}", "data.val_fraction=0.25"
    train(*continuing, "peft.start_from=first", run_dir="second")
    train("trainer.max_steps=1", "peft.start_from=second/model", run_dir="third")

    given = "model.name=third", f"regenerate.baseline={model_folder}", "regenerate.max_new_tokens=1"
    assert evaluate("regenerate", everything, *given)["held_out"] is True
    regenerated = {made["session"] for made in lines(tmp_path / "evaluated/generations.jsonl")}
    assert len(regenerated) == 3
    assert regenerated < {"s8", "s9", "s10", "s11"}
