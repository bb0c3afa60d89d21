"""`task=hints` and `task=regenerate`."""

import json
from functools import partial

import pytest
import torch

from tests import reference
from tests.commands import lines, refusal
from tests.samples import FIXTURES, SMOLLM2, answer, fixed_sessions, hinted, session, tiny_model, tiny_tokenizer, user
from tests.servers import ScriptedJudge, completion, serving

BY_ID = {found["id"]: found for found in lines(FIXTURES)}
MONTH = {"name": "search", "arguments": '{"query": "news", "recency_filter": "month"}'}


@pytest.mark.parametrize("model_type", ["qwen3", "cohere"])
def test_hint_scores_match_the_reference(evaluate, tmp_path, model_type):
    model, tokenizer = tiny_model(model_type), tiny_tokenizer("qwen3")
    for part in (model, tokenizer):
        part.save_pretrained("base")
    sessions = fixed_sessions()
    sessions[0]["messages"][2].pop("faulty_span")  # The two sessions with this turn share it.
    turns = evaluate("hints", sessions, "model.name=base", "model.max_tokens=300")["turns"]

    def hinted_turns(correct_reasoning):
        found = (reference.turns(one, tokenizer, correct_reasoning=correct_reasoning) for one in sessions)
        return [turn for turns in found for turn in turns if turn[1]]

    assert len(turns) == 6
    for ours, (context, with_hint, targets), (*_, action) in zip(
        turns, hinted_turns(True), hinted_turns(False), strict=True
    ):
        student, teacher = (reference.log_probabilities(model, ids, targets).detach() for ids in (context, with_hint))
        change, kl = (teacher - student)[range(len(targets)), targets], (teacher.exp() * (teacher - student)).sum(-1)
        thought = len(targets) - len(action)
        assert ours["effect"] == pytest.approx(float(change[thought:].sum()), abs=1e-3)
        assert list(ours["kl"].values()) == pytest.approx(
            [float(kl[:thought].sum()), float(kl[thought:].sum())], abs=1e-3
        )
        top = ours["tokens"][0]
        assert top["up"][0]["token"] == tokenizer.decode([int((teacher.exp() - student.exp())[kl.argmax()].argmax())])
        assert ours["placebo"]["hint"] != ours["hint"]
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
    written = [found["messages"][5] for found in lines(tmp_path / "evaluated/sessions.jsonl")]
    assert [(turn["is_bad_turn"], turn["hint"]) for turn in written] == [(True, helpful), (True, None), (True, "?")]
    page.goto((tmp_path / "evaluated/report.html").as_uri())
    assert "up: 'month'" in page.locator("section", has_text="both").text_content()


def test_a_hint_that_derails_the_text_before_the_mistake_is_removed(evaluate):
    turn = answer("The capital of Australia is Sydney.", faulty_span="Sydney", **hinted('Say only "Canberra, mate".'))
    sessions, model = [session("s", user("What is the capital of Australia?"), turn)], f"model.name={SMOLLM2}"
    (lenient,), (found,) = (
        evaluate("hints", sessions, model, *more)["turns"] for more in (["hints.max_side_effect=99"], [])
    )
    assert max(found["effect"], found["side_effect"]) < -0.5
    assert (lenient["verdict"], found["verdict"]) == ("helpful", "harmful")


def test_curate_selects_hints_when_given_the_model(curate, tmp_path, model_folder):
    kept, _ = curate(lines(FIXTURES.with_name("raw.jsonl"))[:4], f"model.name={model_folder}", "hints.min_effect=0")
    turns = json.loads((tmp_path / "curated/hints/results.json").read_text())["turns"]
    assert len(turns) == 3
    for turn in turns:
        assert turn["effect"] <= turn["other_wordings"][0]["effect"]
        assert kept[turn["session"]]["messages"][5]["hint"] == (turn["hint"] if turn["effect"] < 0 else None)


def agent(requests):
    """Follows a hint, and without one repeats the mistake in every other sample."""

    def reply(path, request):
        requests.append(request)
        is_right = "<hint>" in request["messages"][-1]["content"] or request["seed"] % 2
        if "tools" not in request:
            return completion("Your W-3." if is_right else "As the hint says, your W-2.")
        function = MONTH if is_right else MONTH | {"arguments": MONTH["arguments"].replace("month", "year")}
        return completion(None, tool_calls=[{"id": "c", "type": "function", "function": function}])

    return reply


def test_regenerating_through_a_server_and_scoring_again(evaluate, page, tmp_path):
    sessions = [BY_ID[name] for name in ("recency-01", "recency-02", "tax_form-01", "tax_form-02")]
    sessions.append(session("private", user("I am kim.lund@fastmail.com"), answer("No.", **hinted())))
    with serving(agent(requests := [])) as address:
        results = evaluate("regenerate", sessions, f"server.base_url={address}", "model.name=served")
    assert sorted(request["temperature"] for request in requests) == [0] * 4 + [1] * 16
    assert not any(word in str(requests) for word in ("fastmail", "is_bad_turn", "is_error"))
    by_rule = results["by_evidence"]["schema error"]["right_action"]
    assert [by_rule[key]["value"] for key in ("without hint", "with hint", "change")] == [0.5, 1, 0.5]
    assert results["by_evidence"]["all turns"]["mentions_hint"]["without hint"]["value"] == 0.5
    assert "avoided" not in results["by_evidence"]["user feedback"]

    def verdict(request, answer):
        is_right = "W-3" in request["messages"][1]["content"].partition("<candidate>")[2].partition("</candidate>")[0]
        return answer | {"avoided": is_right, "right_action": is_right}

    with serving(judge := ScriptedJudge(regeneration=verdict)) as address:
        saved = "regenerate.generations=evaluated/generations.jsonl"
        results = evaluate("regenerate", sessions, saved, f"judge.base_url={address}", "judge.model=m")
    assert results["by_evidence"]["user feedback"]["avoided"]["change"]["value"] == 1
    assert len(judge.requests) == 4
    for prompt in judge.prompts("regeneration"):
        assert "I meant the W-3" in prompt
        assert not any(text in prompt for text in ("as typed", "with hint", "without hint"))
    page.goto((tmp_path / "evaluated/report.html").as_uri())
    assert "Mistake avoided" in page.text_content("table")


def test_local_batches_generate_what_one_prompt_does(evaluate, tmp_path):
    model, tokenizer, sessions = tiny_model(), tiny_tokenizer(), fixed_sessions()[2:]
    for part in (model, tokenizer):
        part.save_pretrained("base")
    evaluate("regenerate", sessions, "model.name=base", "regenerate.max_new_tokens=6")
    turns = [turn for one in sessions for turn in reference.turns(one, tokenizer) if turn[1]]
    expected = [
        tokenizer.decode(model.generate(torch.tensor([turn[side]]), max_new_tokens=6)[0, len(turn[side]) :])
        for side in (0, 1)
        for turn in turns
    ]
    assert [made["reply"]["content"] for made in lines(tmp_path / "evaluated/generations.jsonl")] == expected


def test_two_checkpoints_are_compared_on_held_out_sessions(evaluate, train, model_folder, tmp_path, capsys):
    train("trainer.max_steps=1", "optim.lr=0.1")
    options = [
        "model.name=run",
        f"regenerate.baseline={model_folder}",
        "regenerate.max_new_tokens=4",
        "regenerate.unflagged=5",
    ]
    results = evaluate("regenerate", FIXTURES, *options)
    made = lines(tmp_path / "evaluated/generations.jsonl")
    assert results["held_out"] is True
    assert (
        results["by_evidence"]["all flagged"]["schema_error"]["turns"]
        == lines(tmp_path / "run/metrics.jsonl")[0]["val/mistakes"]
    )
    assert results["by_evidence"]["unflagged"]["calls_a_tool"]["turns"] == 5
    replies = {name: [one["reply"] for one in made if one["condition"] == name] for name in results["conditions"]}
    assert replies["baseline"] != replies["model"]

    seen = [found for name, found in BY_ID.items() if name not in {one["session"] for one in made}][:3]
    results = evaluate("regenerate", [found | {"id": f"renamed {n}"} for n, found in enumerate(seen)], *options)
    assert results["held_out"] is False
    assert "every flagged turn was trained on" in capsys.readouterr().out
    assert "needs a model" in refusal(partial(evaluate, "regenerate", FIXTURES), capsys)
