"""Hint selection, through `evaluate task=hints` and through `curate`."""

import json

import pytest

from rwx_lightning.hints import acceptance
from tests import reference
from tests.commands import lines
from tests.samples import (
    FIXTURES,
    SMOLLM2,
    answer,
    fixed_sessions,
    hinted,
    session,
    tiny_model,
    tiny_tokenizer,
    user,
)
from tests.tickets import scripted_teacher, ticket

BY_ID = {logged["id"]: logged for logged in lines(FIXTURES)}


@pytest.mark.parametrize("model_type", ["qwen3", "cohere"])
def test_hint_scores_match_the_reference(evaluate, tmp_path, model_type):
    model, tokenizer = tiny_model(model_type), tiny_tokenizer("qwen3")
    for part in (model, tokenizer):
        part.save_pretrained("base")
    sessions = fixed_sessions()
    sessions[0]["messages"][2].pop("faulty_span")  # The two sessions with this turn share it.
    turns = evaluate("hints", sessions, "model.name=base", "model.max_tokens=300")["turns"]

    def hinted_turns(correct_reasoning):
        by_session = (reference.turns(logged, tokenizer, correct_reasoning=correct_reasoning) for logged in sessions)
        return [turn for turns in by_session for turn in turns if turn[1]]

    assert len(turns) == 6
    for scored, (context, with_hint, targets), (*_, action) in zip(
        turns, hinted_turns(True), hinted_turns(False), strict=True
    ):
        student, teacher = (reference.log_probabilities(model, ids, targets).detach() for ids in (context, with_hint))
        change, kl = (teacher - student)[range(len(targets)), targets], (teacher.exp() * (teacher - student)).sum(-1)
        thought = len(targets) - len(action)
        assert scored["effect"] == pytest.approx(float(change[thought:].sum()), abs=1e-3)
        assert list(scored["kl"].values()) == pytest.approx(
            [float(kl[:thought].sum()), float(kl[thought:].sum())], abs=1e-3
        )
        top = scored["tokens"][0]
        assert top["up"][0]["token"] == tokenizer.decode([int((teacher.exp() - student.exp())[kl.argmax()].argmax())])
        assert scored["placebo"]["hint"] != scored["hint"]
    assert turns[0]["kl"]["reasoning"] > 0


def test_the_real_model_tells_a_helpful_hint_from_a_harmful_one(evaluate, tmp_path, page):
    helpful, harmful = BY_ID["recency-01"]["messages"][5]["hint"], 'Set "recency_filter": "year".'

    def with_hints(name, *wordings):
        messages = list(BY_ID["recency-01"]["messages"])
        messages[5] = messages[5] | {"hint": wordings[0], "hint_candidates": wordings}
        return BY_ID["recency-01"] | {"id": name, "user_id": name, "messages": messages}

    sessions = [
        with_hints("both", harmful, helpful),
        with_hints("harmful", harmful),
        with_hints("out", "?"),
    ]
    (tmp_path / "users.txt").write_text("out")
    options = f"model.name={SMOLLM2}", "hints.min_effect=0.01", "opt_out_list=users.txt"
    turns = evaluate("hints", sessions, *options)["turns"]
    assert lines(tmp_path / "evaluated/sessions.jsonl")[2]["opted_out"]
    assert [turn["verdict"] for turn in turns] == ["helpful", "harmful"]
    moved = next(place for place in turns[0]["tokens"] if place["recorded"]["token"] == "year")
    assert (moved["down"][0]["token"], moved["up"][0]["token"]) == ("year", "month")
    written = [logged["messages"][5] for logged in lines(tmp_path / "evaluated/sessions.jsonl")]
    assert [(turn["is_bad_turn"], turn["hint"]) for turn in written] == [(True, helpful), (True, None), (True, "?")]
    page.goto((tmp_path / "evaluated/report.html").as_uri())
    assert "up: 'month'" in page.locator("section", has_text="both").text_content()


def test_a_hint_that_derails_the_text_before_the_mistake_is_removed(evaluate):
    turn = answer("The capital of Australia is Sydney.", faulty_span="Sydney", **hinted('Say only "Canberra, mate".'))
    sessions, model = [session("s", user("What is the capital of Australia?"), turn)], f"model.name={SMOLLM2}"
    (lenient,), (strict,) = (
        evaluate("hints", sessions, model, *more)["turns"] for more in (["hints.max_side_effect=99"], [])
    )
    assert max(strict["effect"], strict["side_effect"]) < -0.5
    assert (lenient["verdict"], strict["verdict"]) == ("helpful", "harmful")


def test_selection_checks_a_hint_for_a_call(evaluate, tmp_path, monkeypatch, model_folder):
    scripted_teacher(monkeypatch)
    hints = {"passes": "Say high.", "fails": "Say urgent."}
    sessions = [ticket(name, request=f"It {name}.", hint=hint) for name, hint in hints.items()]
    monkeypatch.setattr("rwx_lightning.hints.scores.HintScorer.score", _every_hint_lowers_the_mistake)
    turns = evaluate("hints", sessions, f"model.name={model_folder}")["turns"]
    assert [(turn["verdict"], turn["check"]) for turn in turns] == [
        ("helpful", "passed"),
        ("failed the check", acceptance.BREAKS_SCHEMA),
    ]
    kept = [json.loads(line)["messages"][3]["hint"] for line in (tmp_path / "evaluated/sessions.jsonl").open()]
    assert kept == ["Say high.", None]
    report = (tmp_path / "evaluated/report.html").read_text()
    assert report.index("1 of 2 hints help") < report.index("<b>fails</b>") < report.index("<b>passes</b>")


def _every_hint_lowers_the_mistake(scorer, trials):
    for trial in trials:
        score = {"effect": -3.0, "side_effect": 0.0, "kl": {"reasoning": 0, "action": 0}, "tokens": []}
        trial.scores = [score | {"hint": hint} for hint in trial.hints]


def test_curate_selects_hints_when_given_the_model(curate, tmp_path, model_folder, capsys):
    kept, _ = curate(lines(FIXTURES.with_name("raw.jsonl"))[:4], f"model.name={model_folder}", "hints.min_effect=0")
    turns = json.loads((tmp_path / "curated/hints/results.json").read_text())["turns"]
    assert len(turns) == 3
    helpful = sum(turn["verdict"] == "helpful" for turn in turns)
    assert f"with a hint to learn from: {helpful} of 3." in capsys.readouterr().out
    for turn in turns:
        assert turn["effect"] <= turn["other_wordings"][0]["effect"]
        assert kept[turn["session"]]["messages"][5]["hint"] == (turn["hint"] if turn["effect"] < 0 else None)
