"""The study's environment. The study itself is `make study`."""

import json

import pytest

from benchmarks.study.ablations import with_placebos, without_flags
from benchmarks.study.environment import OUTAGE, SPLITS, ServiceWithHints, ToolError, tasks
from rwx_lightning.environments.feedback import apply_feedback
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tool_calls.faults import checked_calls
from tests.samples import answer, user, write
from tests.tickets import exchange


def right_calls(task):
    service = ServiceWithHints()
    service.reset(**task)
    find, update = (tool["function"]["name"] for tool in service._get_tools())
    values = {name: value for name, (value, _) in task["wanted"].items()}
    return [(find, {"name": task["name"]}), (update, {"id": task["reference"]} | values)]


def demonstration(task, calls):
    """It repeats a call that meets an outage, and then reports back."""
    service = ServiceWithHints()
    service.reset(**task)
    messages = [user(task["prompt"])]
    waiting = list(calls)
    while waiting:
        try:
            messages += exchange(*waiting[0], service._call_tool(waiting[0][0], dict(waiting[0][1])))
        except ToolError as error:
            messages += exchange(*waiting[0], f"Error: {error}", failed=True)
        if OUTAGE not in messages[-1]["content"]:
            waiting.pop(0)
    messages.append(answer("Done."))
    if complaint := service._get_user_reply(messages):
        messages.append(user(complaint))
    outcome = "success" if service.get_reward() else "failure"
    session = Session(id=task["id"], outcome=outcome, tools=service._get_tools(), messages=messages)
    apply_feedback(service._get_feedback(messages), session.messages)
    return session


def hints_in(session):
    return [(message.hint, message.faulty_span) for message in session.messages if message.hint]


TICKET = next(task for task in tasks("train", 9)[::4] if OUTAGE not in str(demonstration(task, right_calls(task))))
FIND, UPDATE = right_calls(TICKET)


def test_no_record_or_held_out_tool_is_in_two_splits():
    drawn = {split: tasks(split, 300) for split in SPLITS}
    names = [name for own in drawn.values() for name in {task["name"] for task in own}]
    nouns = [noun for split, own in drawn.items() if "-tasks" not in split for noun in {task["noun"] for task in own}]
    assert (len(names), len(nouns)) == (len(set(names)), len(set(nouns)))


def test_every_task_can_be_done_and_outages_are_not_blamed():
    sessions = [demonstration(task, right_calls(task)) for split in SPLITS for task in tasks(split, 40)]
    assert {session.outcome for session in sessions} == {"success"}
    assert {call.kind for session in sessions for call in checked_calls(session)} == {None, "infrastructure"}
    assert not any(map(hints_in, sessions))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"priority": "urgent"}, "is not one of"),
        ({"days": "two"}, "is not of type"),
        ({"days": None}, "is a required property"),
        ({"id": "TI1"}, "no such ticket"),
        ({"days": 99}, "saved"),
    ],
)
def test_a_mistake_fails_and_the_user_complains(changes, said):
    arguments = {key: value for key, value in (UPDATE[1] | changes).items() if value}
    session = demonstration(TICKET, [("update_ticket", arguments)])
    assert said in session.messages[2].content
    assert session.messages[-1].content.startswith("That is wrong. I asked for")
    assert session.outcome == "failure"


def test_the_first_mistake_gets_a_hint_and_a_placebo_is_another_turns(tmp_path):
    right = UPDATE[1]["priority"]
    wrong = "low" if right != "low" else "high"
    mistake = ("update_ticket", UPDATE[1] | {"priority": wrong})
    sessions = [demonstration(TICKET, calls) for calls in ([FIND, mistake], [mistake, mistake], [FIND])]
    on_value = f'The user wants "priority": "{right}". Call update_ticket with {json.dumps(UPDATE[1])}'
    on_tool = f'Use the tool "find_ticket". Call find_ticket with {json.dumps(FIND[1])}'
    assert list(map(hints_in, sessions)) == [[(on_value, wrong)], [(on_tool, "update_ticket")], []]

    path = write(tmp_path, [session.model_dump(exclude_unset=True) for session in sessions])
    swapped = [hints_in(Session(**session)) for session in with_placebos(path, 0)]
    assert swapped == [[(on_tool, wrong)], [(on_value, "update_ticket")], []]
    assert "is_bad_turn" not in str(without_flags(path))
