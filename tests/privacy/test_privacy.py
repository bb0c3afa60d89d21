"""Nothing personal reaches a judge, a report or the output."""

import json
import socket
from datetime import date
from functools import partial

import pytest

from benchmarks.privacy import measure
from rwx_lightning.privacy.gate import holds_personal_data
from tests.commands import files, lines, refusal
from tests.privacy.chats import MAIL
from tests.samples import PUBLIC_DATA, ROOT, answer, call, hinted, needs_public_data, result, session, user
from tests.servers import ScriptedJudge

CLEAN = session("clean", user("Order 112-4839201-7712345 of 2026-03-01, to a@example.com"), answer("Yes."))
PLACES = {
    "message": session("message", user(f"I am {MAIL}"), answer("Yes.")),
    "reasoning": session("reasoning", user("Hi"), answer("Yes.", reasoning_content=MAIL)),
    "arguments": session("arguments", user("Hi"), call(json.dumps({"to": MAIL}).replace("@", "\\u0040"))),
    "result": session("result", user("Hi"), call("{}"), result(json.dumps(json.dumps({"log": f"to\n{MAIL}"})))),
    "hint": session("hint", user("Hi"), answer("No.", **hinted(f"Write to {MAIL}."))),
    "prompt": session("prompt", {"role": "system", "content": f"The user is {MAIL}."}, user("Hi"), answer("Yes.")),
    "metadata": session("metadata", user("Hi"), answer("Yes."), extra={MAIL: 1}),
    "id": session(MAIL, user("Hi"), answer("Yes.")),
}


@pytest.mark.parametrize("mode", ["drop", "pseudonymize"])
def test_a_value_anywhere_goes_nowhere(curate, tmp_path, capsys, mode):
    judge = ScriptedJudge()
    kept, dropped = curate([CLEAN, *PLACES.values()], f"privacy={mode}", judge=judge)
    assert kept["clean"]["messages"] == CLEAN["messages"]
    drops = len(PLACES) if mode == "drop" else 0
    assert list(dropped.values()) == ["personal data: e-mail address"] * drops
    output = capsys.readouterr().out
    assert ("privacy=pseudonymize keeps them" in output) == (mode == "drop")
    assert "fastmail" not in f"{judge.requests}{files(tmp_path / 'curated')}{output}"


def test_stand_ins_are_consistent(curate):
    record = {
        "first_name": "Kim",
        "last_name": "Lund",
        "address1": "48 Harbour Road",
        "dob": "1988-11-23",
        "phone": 4155550132,
    }
    messages = [
        user(f"My name is Kim Lund, user kim_lund_77, {MAIL}, phone (415) 555-0132. I live at 48 Harbour Road."),
        call(json.dumps({"user": "kim_lund_77", "email": MAIL}), **hinted(f"Look up {MAIL}.")),
        result(json.dumps(record)),
        answer("Thanks, Kim. I will skim it."),
    ]
    kept, _ = curate([session(name, *messages, user_id=MAIL) for name in "ab"], "privacy=pseudonymize")
    request, turn, returned, reply = kept["a"]["messages"]
    arguments = json.loads(turn["tool_calls"][0]["function"]["arguments"])
    record = json.loads(returned["content"])
    assert not any(value in str(kept) for value in ("Kim", "Lund", "lund", "Harbour", "1988-11", "555-0132", "5550132"))
    for value in (*arguments.values(), f"{record['first_name']} {record['last_name']}", record["address1"]):
        assert value in request["content"]
    assert str(record["phone"])[-4:] in request["content"]
    assert turn["hint"] == f"Look up {arguments['email']}."
    assert reply["content"] == f"Thanks, {record['first_name']}. I will skim it."
    assert kept["a"]["user_id"] == kept["b"]["user_id"]


def test_opt_outs(curate, tmp_path, capsys):
    (tmp_path / "users.csv").write_bytes(b'\xef\xbb\xbfU1 \r\n"17";2026\r\n')
    sessions = [CLEAN | {"id": str(name), "user_id": name} for name in ("u1", 17, "u2", None)]
    kept, dropped = curate([*sessions, CLEAN | {"opted_out": "TRUE"}], "opt_out_list=users.csv", "privacy=none")
    assert list(kept) == ["u2"]
    assert [reason[:9] for reason in dropped.values()] == ["opted out", "opted out", "no user i", "opted out"]
    capsys.readouterr()
    judge = ScriptedJudge()
    run = partial(curate, [CLEAN], judge=judge, output="other")
    assert "no session has a user id" in refusal(run, capsys, "opt_out_list=users.csv")
    assert "privacy: a judge is sent only" in refusal(run, capsys, "privacy=none")
    assert not judge.requests


def test_the_stage_uses_no_network(curate, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    assert len(curate(list(PLACES.values()), "privacy=pseudonymize")[0]) == len(PLACES)


@pytest.mark.parametrize(("name", "recall", "clean_dropped"), [("development", 0.98, 0.02), ("hard_cases", 0.85, 0.16)])
def test_the_sets_that_the_rules_were_tuned_on(name, recall, clean_dropped):
    score = measure(ROOT / f"tests/privacy/{name}.jsonl")
    assert score["recall"] >= recall
    assert score["clean_dropped"] <= clean_dropped


def test_the_held_out_set_stays_near_its_documented_score():
    """The docs give 191 and 16, of 200 each. A gate at exactly that would invite tuning the rules on this set.

    A sound change may move a few snippets either way. Losing the rule for a kind loses up to 25.
    """
    score = measure(ROOT / "tests/privacy/held_out.jsonl")
    assert score["recall"] >= 186 / 200
    assert score["clean_dropped"] <= 22 / 200


@needs_public_data
def test_support_logs_survive_with_stand_ins(curate):
    path = PUBLIC_DATA / "workloads/airline.jsonl"
    assert len(curate(path)[1]) > 100
    kept, dropped = curate(path, "privacy=pseudonymize")
    assert len(dropped) <= 4
    assert "mia_li_3668" in str(lines(path)[0])
    assert not any(value in str(kept[lines(path)[0]["id"]]) for value in ("mia_li", "Mia", "1990-04-05"))


@needs_public_data
def test_stand_ins_invent_no_arguments(curate):
    """An argument that the agent could read in its history still can be, and only personal ones change."""
    path = PUBLIC_DATA / "workloads/retail.jsonl"
    kept, dropped = curate(path, "privacy=pseudonymize")
    assert not dropped
    personal = {"first_name", "last_name", "user_id", "email", "address1", "address2", "zip", "summary"}
    for original in lines(path):
        before, after = arguments_of(original), arguments_of(kept[original["id"]])
        for (key, value, was_read), (_, stand_in, is_read) in zip(before, after, strict=True):
            assert is_read or not was_read
            assert stand_in == value or key in personal


def arguments_of(session):
    """Each argument's key and value, and whether an earlier message holds that value."""
    history = ""
    for message in session["messages"]:
        for made in message.get("tool_calls") or []:
            for key, value in json.loads(made["function"]["arguments"]).items():
                yield key, value, str(value).lower() in history
        history += (message.get("content") or "").lower()


@pytest.mark.parametrize(
    "text",
    [
        "+@pytest.fixture",
        "y = x@self.weight + q@k.mT",
        "from hub import hf_hub_download_with_retry_v2",
        '<div class="sk-fading-circle-item-12">',
        "Column(primary_key=settings_1_column_name9)",
        "postgresql://postgres:postgres@localhost/db",
        "Cell 1048576 is the last.",
        "diff\n@@ -1 +1 @@\n+1234567890",
        "Use yourname@yourdomain.com",
    ],
)
def test_code_is_not_personal(text):
    assert not holds_personal_data(text)


def test_every_spelling_gets_the_same_stand_in(curate):
    said = "my name is mia lund. I was born on November 23rd, 1988. I live at 48 Harbour Road, Denver CO 80202."
    record = {
        "dob": "1988-11-23",
        "since": "23/11/1988",
        "line": "48 Harbour Rd",
        "origin": "MIA",
        "tel": "415.555.0132",
    }
    messages = user(f"{said} Call +1 415-555-0132."), call("{}"), result(json.dumps(record)), answer("Thanks, Mia.")
    kept, _ = curate([session("s", *messages)], "privacy=pseudonymize")
    assert not any(value in str(kept) for value in ("mia", "Mia", "lund", "23rd", "Harbour", "80202", "0132"))
    request, _, returned, _ = kept["s"]["messages"]
    said = request["content"]
    record = json.loads(returned["content"])
    born = date.fromisoformat(record["dob"])
    assert f"{born:%B} {born.day:02}th, {born.year}" in said
    assert (record["since"], record["origin"]) == (f"{born:%d/%m/%Y}", "MIA")
    assert record["line"] in said
    assert record["tel"].replace(".", "-") in said


def test_named_values_pass_and_metadata_opts_out(curate):
    sessions = [PLACES["prompt"], CLEAN | {"metadata": {"opted_out": "true"}}]
    kept, dropped = curate(sessions, f"not_personal=['{MAIL.upper()}']")
    assert (list(kept), dropped) == (["prompt"], {"clean": "opted out"})
