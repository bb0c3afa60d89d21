"""`task=regenerate`, through a server and with a local model."""

from functools import partial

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
from tests.servers import ScriptedJudge, completion, serving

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
