"""`task=regenerate`, through a server and with a local model."""

import json
from functools import partial

import pytest
import torch

from tests import reference
from tests.commands import lines, refusal
from tests.samples import (
    FIXTURES,
    answer,
    fixed_sessions,
    hinted,
    session,
    tiny_model,
    tiny_tokenizer,
    user,
)
from tests.servers import ScriptedJudge, completion, like_gemini, like_openai_reasoning, serving

BY_ID = {logged["id"]: logged for logged in lines(FIXTURES)}


MONTH = {"name": "search", "arguments": '{"query": "news", "recency_filter": "month"}'}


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


SCHEMA_ERRORS = [BY_ID["recency-01"], BY_ID["recency-02"]]
RIGHT_CALL = completion(None, tool_calls=[{"id": "c", "type": "function", "function": MONTH}])


def served(evaluate, reply, *overrides, sessions=SCHEMA_ERRORS):
    with serving(reply) as address:
        return evaluate("regenerate", sessions, f"server.base_url={address}", "model.name=served", *overrides)


def share(results, measure):
    return results["by_evidence"]["all flagged"][measure]["with hint"]["value"]


def test_a_reply_that_is_cut_off_has_avoided_nothing(evaluate):
    results = served(evaluate, lambda *_: completion("Let me think", "length"))
    assert [share(results, measure) for measure in ("avoided", "right_action", "cut_off")] == [0, 0, 1]
    assert results["answer"].startswith("There is no verdict: the limit on tokens cut off 100%")
    again = evaluate("regenerate", SCHEMA_ERRORS, "regenerate.generations=evaluated/generations.jsonl")
    assert again["by_evidence"] == results["by_evidence"]


def test_two_turns_that_both_improve_are_too_few_for_a_verdict(evaluate):
    results = served(evaluate, agent([]), "regenerate.samples=1")
    change = results["by_evidence"]["all flagged"]["right_action"]["change"]
    assert (change["value"], results["verdict"]) == (1, "unclear")
    assert change["interval"][0] < 0


@pytest.mark.parametrize(("model", "verdict"), [("sound", "better"), ("eager", "mixed")])
def test_the_verdict_weighs_new_mistakes_against_old_ones(evaluate, capsys, model, verdict):
    mistakes = [logged for logged in BY_ID.values() if "year" in str(logged["messages"][5:6]) and "tools" in logged]
    flagged_prompts = {str(logged["messages"][4]["content"]) for logged in mistakes}

    def reply(path, request):
        if request["messages"][-1]["content"] in flagged_prompts and request["model"] != "old":
            return RIGHT_CALL
        return completion("<tool_call>?" if request["model"] == "eager" else "No.")

    options = f"model.name={model}", "regenerate.baseline=old", "regenerate.samples=1", "regenerate.unflagged=20"
    assert served(evaluate, reply, *options, sessions=mistakes)["verdict"] == verdict
    assert capsys.readouterr().out.startswith(f"{model} is better than old")


def test_new_weights_at_the_same_address_are_asked_anew(evaluate):
    replies = [completion("No.")]
    with serving(lambda *_: replies[-1]) as address:
        run = partial(evaluate, "regenerate", SCHEMA_ERRORS, f"server.base_url={address}", "model.name=served")
        assert share(run(), "right_action") == 0
        replies.append(RIGHT_CALL)
        assert share(run(), "right_action") == 1


def test_an_unfinished_run_resumes_only_at_its_own_address(evaluate):
    asked = []

    def stopping(path, request):
        asked.append(request)
        return (401, {}) if len(asked) in (5, 6) else completion("No.")

    with serving(stopping) as address:
        run = partial(evaluate, "regenerate", SCHEMA_ERRORS, f"server.base_url={address}", "model.name=served")
        with pytest.raises(SystemExit):
            run("server.concurrency=1")
        run()
        assert len(asked) <= 16 + 4  # All of them again would be at least 16 + 5.
        asked.clear()
        with pytest.raises(SystemExit):
            run("server.concurrency=1")
        assert share(served(evaluate, lambda *_: RIGHT_CALL), "right_action") == 1


def test_a_server_is_asked_for_the_models_own_distribution_and_given_earlier_reasoning(evaluate):
    thoughtful = json.loads(json.dumps(BY_ID["recency-01"]))
    thoughtful["messages"][2]["reasoning_content"] = "Search first."
    served(evaluate, agent(requests := []), sessions=[thoughtful])
    for request in requests:
        assert [request[key] for key in ("top_p", "top_k", "min_p", "repetition_penalty")] == [1, -1, 0, 1]
        assert json.loads(request["generation_config"])["do_sample"]
        assert request["messages"][2]["reasoning"] == request["messages"][2]["reasoning_content"] == "Search first."


def refusing_without_a_cause(reply):
    return lambda path, request: (400, {}) if "top_k" in request else reply(path, request)


@pytest.mark.parametrize("host", [like_openai_reasoning, like_gemini, refusing_without_a_cause])
def test_a_server_that_refuses_fields_still_writes_every_reply(evaluate, tmp_path, host):
    assert share(served(evaluate, host(lambda *_: RIGHT_CALL), "regenerate.samples=1"), "right_action") == 1
    assert len(lines(tmp_path / "evaluated/generations.jsonl")) == 4


def test_a_server_that_gives_no_reply_is_named_as_the_cause(evaluate, capsys):
    assert "server: no reply could be had" in refusal(partial(served, evaluate, lambda *_: (400, {})), capsys)


def test_local_batches_generate_what_one_prompt_does(evaluate, tmp_path):
    model, tokenizer, sessions = tiny_model(), tiny_tokenizer(), fixed_sessions()[2:]
    for part in (model, tokenizer):
        part.save_pretrained("base")
    evaluate("regenerate", sessions, "model.name=base", "regenerate.max_new_tokens=6")
    turns = [turn for logged in sessions for turn in reference.turns(logged, tokenizer) if turn[1]]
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
    replies = {
        name: [generation["reply"] for generation in made if generation["condition"] == name]
        for name in results["conditions"]
    }
    assert replies["baseline"] != replies["model"]

    seen = [logged for name, logged in BY_ID.items() if name not in {generation["session"] for generation in made}][:3]
    results = evaluate("regenerate", [logged | {"id": f"renamed {n}"} for n, logged in enumerate(seen)], *options)
    assert results["held_out"] is False
    assert "every flagged turn was trained on" in capsys.readouterr().out
    assert "needs a model" in refusal(partial(evaluate, "regenerate", FIXTURES), capsys)
