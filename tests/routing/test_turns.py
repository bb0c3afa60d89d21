"""Which turns are imitated, corrected or only context."""

from collections import Counter

import pytest

from rwx_lightning.logs.normalise import normal_messages
from rwx_lightning.logs.reader import Reader
from rwx_lightning.routing.turns import trainable_sessions, treatment
from rwx_lightning.sessions.schema import Message
from tests.samples import FIXTURES, answer, hinted, user


@pytest.mark.parametrize(
    ("message", "in_success", "in_failure"),
    [
        (answer("a"), "imitate", "context"),
        (answer("a", **hinted()), "correct", "correct"),
        (answer("a", is_bad_turn=True), "context", "context"),
        (answer("a", **hinted("  ")), "context", "context"),
        (answer("a", weight=0, **hinted()), "context", "context"),
        (answer("<think>cut off"), "context", "context"),
        (user("a"), "context", "context"),
    ],
)
def test_routes(message, in_success, in_failure):
    (message,) = normal_messages([message])
    assert [treatment(Message(**message), outcome) for outcome in ("success", "failure")] == [in_success, in_failure]


def test_the_fixtures_take_every_route():
    left_out = Counter()
    sessions = [parsed for _, parsed in trainable_sessions(Reader(FIXTURES), None, left_out)]
    turns = [(parsed.outcome, turn) for parsed in sessions for turn in parsed.messages if turn.role == "assistant"]
    assert {(outcome, treatment(turn, outcome)) for outcome, turn in turns} == {
        ("success", "imitate"),
        *((outcome, route) for outcome in ("success", "failure") for route in ("correct", "context")),
    }
    assert left_out == {"opted out": 1, "incomplete": 1, "nothing to learn": 1}
    assert all(parsed.synthetic for parsed in sessions)
