"""When a later call that worked gives a failed one its hint, and when it must not."""

import json

import pytest

from rwx_lightning.sessions.schema import Session
from rwx_lightning.tool_calls.faults import REPEATED, Precedents, checked_calls
from rwx_lightning.tool_calls.recoveries import Recoveries
from tests.samples import answer, session, user
from tests.tickets import exchange

ROOMS = exchange("list_rooms", {}, '{"free": ["R102", "R103"], "taken": ["R101", "R104"], "from": "2031-05-02"}')
OPENING = [user("Book a room for guest G77."), *ROOMS]
NOTE = exchange("ponder", {"text": "That did not work, so I should look at it again."}, "")


def book(error=None, **arguments):
    return exchange("book", {"guest": "G77"} | arguments, error or "booked", bool(error))


TAKEN = book("Error: taken", room="R101")


def checked(*messages, precedents=None):
    logged = Session.model_validate(session("s", *messages))
    return logged, list(checked_calls(logged, precedents))


def fix_of(*messages, precedents=None):
    logged, calls = checked(*messages, precedents=precedents)
    return Recoveries(logged, calls).fault(next(call for call in calls if call.failed))


@pytest.mark.parametrize(
    ("wrong", "right", "fix", "span"),
    [
        ({"room": "R101"}, {"room": "R102"}, 'room to "R102"', "R101"),
        ({"rooms": ["R103", "R101"]}, {"rooms": ["R103", "R102"]}, 'rooms[1] to "R102"', "R101"),
        ({"rooms": ["R101", "R104"]}, {"rooms": ["R102"]}, 'rooms to ["R102"]', '["R101", "R104"]'),
        ({"stay": {"on": "May 2", "n": 1}}, {"stay": {"on": "2031-05-02", "n": 1}}, 'stay.on to "2031-05-02"', "May 2"),
        ({}, {"room": "R102"}, 'room to "R102"', '"}'),
        ({"guest": "G7"}, {"guest": "G77"}, 'guest to "G77"', "G7"),
    ],
)
def test_the_difference_gives_the_span_and_the_hint(wrong, right, fix, span):
    fault = fix_of(*OPENING, *book("Error: no", **wrong), *NOTE, *book(**right))
    assert (fault.hints[0], fault.quote.span) == (f"In the book call, set {fix}.", span)


IN_ONE_TURN = [
    answer(None, tool_calls=[*TAKEN[0]["tool_calls"], book(room="R102")[0]["tool_calls"][0] | {"id": "second"}]),
    TAKEN[1],
    book()[1] | {"tool_call_id": "second"},
]
NO_FIX = {
    "only the error named the value": [*OPENING, *book("Error: try R900", room="R101"), *book(room="R900")],
    "it was looked up afterwards": [OPENING[0], *TAKEN, *ROOMS, *book(room="R102")],
    "only the agent had said it": [*OPENING, answer("Maybe R900."), *TAKEN, *book(room="R900")],
    "only its parts were known": [*OPENING, *book("Error: no", on="soon"), *book(on="2031-02-05")],
    "the user chose it afterwards": [*OPENING, *TAKEN, answer("Taken."), user("Another."), *book(room="R102")],
    "the user had asked for the old one": [user("R101 for G77."), *ROOMS, *TAKEN, *book(room="R102")],
    "two arguments changed": [*OPENING, *TAKEN, *book(room="R102", on="2031-05-02")],
    "nothing changed": [*OPENING, *TAKEN, *book(room="R101")],
    "it asks for less": [*OPENING, *book("Error: no", rooms=["R101", "R102"]), *book(rooms=["R102"])],
    "it drops an argument": [*OPENING, *TAKEN, *book()],
    "it sets a flag": [user("It is true: G77."), *book("Error: no", force=False), *book(force=True)],
    "it is the next task": [*OPENING, *book("Error: no", guest="R101"), *book(guest="R102")],
    "it is an unrelated call": [*OPENING, *book("Error: no", guest="nobody"), *book(guest="G77")],
    "the retry failed too": [*OPENING, *TAKEN, *book("Error: no", room="R102")],
    "it was an outage": [*OPENING, *book("Error: timed out", room="R101"), *book(room="R102")],
    "both calls are in one turn": [*OPENING, *IN_ONE_TURN],
}


@pytest.mark.parametrize("case", NO_FIX)
def test_a_call_that_worked_is_not_always_a_fix(case):
    assert fix_of(*NO_FIX[case]) is None


def test_an_id_that_came_from_a_tool_new_to_the_session_blames_skipping_that_tool():
    precedents = Precedents()
    for _ in range(2):
        precedents.learn(checked(*OPENING, *book(room="R102"))[0])
    invented = [*OPENING, *book("Error: no such room", room="S1")]
    suites = exchange("list_suites", {}, json.dumps(["S500"]))
    fault = fix_of(*invented, *suites, user("Yes."), *book(room="S500"), precedents=precedents)
    assert (fault.hints[0], fault.quote.span) == (
        "You do not have the room yet. Call list_suites first, to get it.",
        "book",
    )
    assert fix_of(*invented, *suites, *book(room="R102"), precedents=precedents) is None


@pytest.mark.parametrize(
    ("between", "is_repeat"),
    [
        (NOTE, True),
        (exchange("free_room", {"room": "R101"}, ""), False),
        (exchange("ask_desk", {"text": "Please make that room free for my guest now."}, "Done."), False),
        ([*NOTE, user("Try again.")], False),
    ],
)
def test_a_note_to_itself_does_not_excuse_a_repeat(between, is_repeat):
    _, calls = checked(*OPENING, *TAKEN, *between, *TAKEN)
    assert (calls[-1].kind == REPEATED) == is_repeat
