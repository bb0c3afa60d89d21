"""Judges behind servers that refuse some fields, and what the user is told when a request fails."""

from functools import partial

import pytest

from rwx_lightning.judging.complaints import complaint_in
from tests.commands import files, refusal
from tests.samples import answer, session, user
from tests.servers import ScriptedJudge, completion, like_gemini, like_openai_reasoning

UNJUDGED = {"id": "s", "messages": [user("Sell the Kestrel shares"), answer("Yes.")]}


@pytest.mark.parametrize(
    ("host", "fields"),
    [(like_openai_reasoning, {"seed", "max_completion_tokens"}), (like_gemini, {"temperature", "max_tokens"})],
)
def test_only_the_refused_fields_are_left_out_and_only_the_first_request_learns_them(curate, host, fields):
    strict = host(judge := ScriptedJudge())
    was_refused = []

    def counting(path, request):
        reply = strict(path, request)
        was_refused.append(isinstance(reply, tuple))
        return reply

    kept, _ = curate([UNJUDGED], judge=counting)
    assert kept["s"]["curation"]["outcome"]["votes"] == ["success", "success"]
    assert was_refused == sorted(was_refused, reverse=True)
    for *_, request in judge.requests:
        assert request.keys() == {"model", "messages", "response_format"} | fields
    judge.requests.clear()
    assert curate([UNJUDGED], judge=judge)[0] == kept
    assert not judge.requests


def test_a_judge_whose_reasoning_uses_up_the_limit_gets_more_room(curate):
    def thinking(request, answer):
        return answer if request["max_tokens"] > 5000 else completion("", "length")

    kept, _ = curate([UNJUDGED], judge=ScriptedJudge(outcome=thinking))
    assert kept["s"]["outcome"] == "success"


def test_a_null_in_extra_body_removes_a_field_and_a_value_there_is_never_dropped(curate, capsys):
    curate([UNJUDGED], "+judge.extra_body.seed=null", judge=(judge := ScriptedJudge()))
    assert {"seed" in request for *_, request in judge.requests} == {False}
    with pytest.raises(SystemExit):
        curate([UNJUDGED], "+judge.extra_body.seed=1", judge=like_gemini(judge), output="other")
    assert 'Unknown name "seed"' in capsys.readouterr().out


def test_the_servers_cause_is_shown_once_without_session_text(curate, tmp_path, capsys):
    refusing = ScriptedJudge(outcome=lambda *_: (400, {"error": {"message": "Quota spent: 'the Kestrel shares'"}}))
    others = [UNJUDGED | {"id": "t", "messages": [user("Buy Kestrel shares"), answer("No.")]}]
    curate([UNJUDGED, *others, session("kept", user("Hi"), answer("Yes."))], judge=refusing)
    printed = capsys.readouterr().out
    assert printed.count("judge: the endpoint answered HTTP 400 (Quota spent: 'the ***').") == 1
    assert "Kestrel" not in printed
    assert not any(b"Quota" in content for content in files(tmp_path).values())


def test_a_refusal_that_ends_the_run_has_its_cause_and_no_key(curate, capsys, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "sk-abcdef123456")
    refused = partial(curate, [UNJUDGED], judge=lambda *_: (401, {"error": {"message": "Revoked key: sk-abc***3456"}}))
    assert "HTTP 401 (Revoked key: ***); check" in refusal(refused, capsys, "judge.api_key_env=JUDGE_KEY")


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ({"detail": [{"loc": ["body", 3, "seed"], "msg": "Forbidden", "input": "Kestrel"}]}, "body seed Forbidden"),
        ({"message": r"Bad text 'Sell\nKestrel to Zo\u00eb'"}, "Bad text '*** to ***'"),
        ({"message": "Bad text 'Sell Kest...rel'"}, "Bad text '***'"),
        ("Bad\n  gateway.", "Bad gateway"),
        (None, ""),
    ],
)
def test_no_spelling_of_session_text_is_shown(body, shown):
    assert complaint_in(body, {"messages": [user("Sell\nKestrel to Zoë")]}, "none") == shown
