"""Failures with one cause get one masked message, and that message finds them again."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rwx_lightning.sessions.schema import Function
from rwx_lightning.tool_calls.error_messages import masked_message, says, searched_forms

CALL = Function(name="book", arguments=json.dumps({"hotel": "Old Mill", "nights": 2}))


@pytest.mark.parametrize(
    ("result", "masked"),
    [
        ("Error: room R101 is taken on 2031-05-02.", "room * is taken on *."),
        ("Error: total is $1,200.50, but paid -3", "total is *, but paid *"),
        ("no rooms: R1, R2, R3", "no rooms: *"),
        ("Old Mill is closed", "* is closed"),
        ("no guest kim@example.org in /srv/guests.db", "no guest * in *"),
        ('{"id": "req_1", "error": {"code": 7, "message": "Room 12 is taken"}}', "Room * is taken"),
        ('{"errors": [{"detail": "too late"}]}', "too late"),
        ('Traceback (most recent call last):\n  File "a.py", line 3\n    go()\nKeyError: 12', "KeyError: *"),
        ("Exit code 2\nmake: no rule for this\nand a long log", "Exit code * make: no rule for this"),
        ("房间101已被预订", "房间*已被预订"),
        ("", "*"),
    ],
)
def test_masking(result, masked):
    assert masked_message(result, CALL) == masked


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["Error: ", "Old Mill", "R1", "ß", "*", ", ", "\n", " ", '"', "taken", "x" * 90])))
def test_a_masked_message_matches_its_own_failure(parts):
    result = "".join(parts)
    assert any(says(form, masked_message(result, CALL)) for form in searched_forms(result))
