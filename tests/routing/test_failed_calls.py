"""A call that failed is not imitated, and one that evidently worked is not corrected."""

import pytest

from rwx_lightning.logs.reader import Reader
from rwx_lightning.routing.turns import Treatment, trained_turns
from rwx_lightning.sessions.schema import Session
from tests.commands import lines
from tests.log_samples import without_keys
from tests.samples import PUBLIC_DATA, answer, needs_public_data, session, user, write
from tests.tickets import FIND, TOOLS, exchange, update


def imitated(recorded):
    turns = trained_turns(Session.model_validate(recorded))
    return [index for index, treatment in turns.items() if treatment == Treatment.IMITATE]


def without_status(messages):
    return without_keys(messages, "is_error")


@pytest.mark.parametrize(("error", "turns"), [("Error: it is locked", [3]), ("503 Service Unavailable", [1, 3])])
def test_a_failed_call_is_imitated_only_if_it_was_nobodys_fault(error, turns):
    assert imitated(session("s", user("Go"), *update("low", error), answer("It failed."))) == turns


@pytest.mark.parametrize(
    "text",
    [
        '<tool_response>\n{"name": "update_ticket", "content": {"error": "bad id"}}\n</tool_response>',
        "<tool_response>\nError: bad id\n</tool_response>",
        '{"success": false}',
        '{"errors": ["bad id"]}',
        "Failed to update the ticket",
    ],
)
def test_a_failure_with_no_mark_is_not_imitated(tmp_path, text):
    messages = without_status(exchange("update_ticket", {}, text))
    ((_, read),) = Reader(write(tmp_path, [session("s", user("Go"), *messages, answer("Sorry."))]))
    assert list(trained_turns(read)) == [3]


@pytest.mark.parametrize("ending", ['"days": ', '}}</tool_call><tool_call>{"name": "f", "arguments": {}}'])
def test_a_call_that_was_cut_off_stays_as_it_was_written(tmp_path, ending):
    text = '<tool_call>\n{"name": "update_ticket", "arguments": {' + ending
    result = {"role": "tool", "content": "?"}
    ((_, read),) = Reader(write(tmp_path, [session("s", user("Go"), answer(text), result, answer("Sorry."))]))
    assert (read.messages[1].content, list(trained_turns(read))) == (text, [3])


def test_a_call_that_could_not_be_parsed_is_not_imitated():
    result = {"role": "tool", "content": "unreadable call", "is_error": True}
    assert imitated(session("s", user("Go"), answer("<tool_call>{oops"), result, answer("Sorry."))) == [3]


@pytest.mark.parametrize(("verdict", "turns"), [("unavoidable", [1, 3]), ("avoidable", [3])])
def test_a_judge_can_clear_a_failed_call(curate, verdict, turns):
    def judge(body, *_):
        said = f'{{"reason": "", "verdict": "{verdict}", "requirement": "", "evidence": [], "knowable": false}}'
        return 200, {"choices": [{"message": {"content": said}, "finish_reason": "stop"}]}

    recorded = session(
        "s", user("Close TI7."), *update("low", "Error: it is locked"), answer("It is locked."), tools=TOOLS
    )
    kept, _ = curate([recorded], "stages.screening=false", judge=judge)
    assert imitated(kept["s"]) == turns


@pytest.mark.parametrize(
    ("result", "is_flagged"),
    [
        ("", False),
        ("Noted.", False),
        ('{"id": "TI7", "note": "the login is not working"}', False),
        ('{"success": true}', False),
        ('{"success": false}', True),
        ("There is no such tool.", True),
        ("Allowed tools: find_ticket", True),
        ('[{"type": "enum", "msg": "Input should be find_ticket"}]', True),
        ("tool must be one of find_ticket, update_ticket", True),
    ],
)
def test_with_no_status_the_result_says_whether_a_call_outside_the_schemas_worked(curate, result, is_flagged):
    thinking = without_status(exchange("think", {"thought": "Look it up."}, result))
    kept, _ = curate([session("s", user("Go"), *thinking, answer("Done."), tools=TOOLS)])
    assert bool(kept["s"]["messages"][1].get("hint")) == is_flagged


def test_what_a_tool_accepts_elsewhere_is_not_why_it_failed(curate):
    def closing(name, priority, error=None):
        return session(name, user('Close "north plan".'), *FIND, *update(priority, error), answer("Done."), tools=TOOLS)

    locked = "Error: it is locked"
    kept, _ = curate(
        [closing("worked", "urgent"), closing("locked", "urgent", locked), closing("wrong", "top", locked)]
    )
    turns = {name: curated["messages"][3] for name, curated in kept.items()}
    assert {name: (turn.get("is_bad_turn"), "hint" in turn) for name, turn in turns.items()} == {
        "worked": (None, False),
        "locked": (True, False),
        "wrong": (True, True),
    }


@needs_public_data
def test_no_call_that_worked_in_retail_is_flagged(curate):
    originals = {original["id"]: original for original in lines(PUBLIC_DATA / "workloads/retail.jsonl")}
    labels = ("is_error", "is_bad_turn", "hint", "faulty_span")
    bare = [original | {"messages": without_keys(original["messages"], *labels)} for original in originals.values()]

    def flags(recorded):
        return [bool(message.get("is_bad_turn")) for message in recorded["messages"]]

    kept, _ = curate(bare, "privacy=none")
    for name, curated in kept.items():
        assert flags(curated) == flags(originals[name])
