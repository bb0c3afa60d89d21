"""Hints and spans that are made from the right calls."""

import json

import pytest

from rwx_lightning.environments.feedback import apply_feedback
from rwx_lightning.sessions.schema import Message
from rwx_lightning.sessions.spans import decision
from tests.samples import answer, call

RIGHT = {"days": 6, "pages": 7}


def flagged(turn, *right_arguments, name="search"):
    message = Message(**turn)
    right_calls = [{"name": name, "arguments": arguments} for arguments in right_arguments]
    apply_feedback({"turn": 0, "right_calls": right_calls}, [message])
    return message


@pytest.mark.parametrize(
    ("written", "sound_start"),
    [
        (['{"days": 7, "pages": 7}'], '{"days":'),
        (['{"pages": 7, "days": "6"}'], '{"pages": 7, "days":'),
        (['{"days": 6, "size": "size"}'], '{"days": 6,'),
        (['{"days": 6}'], '{"days":'),
        (['{"days": 6, "pages": 6}', '{"days": 6, "pages": 6}'], '{"days": 6, "pages":'),
        ([json.dumps(RIGHT), '{"days": 7, "pages": 7}'], json.dumps(RIGHT) + ' {"days":'),
    ],
)
def test_the_span_is_the_first_wrong_choice(written, sound_start):
    turn = flagged(call(*written), *[RIGHT] * len(written))
    text = " ".join(written)
    assert text[: decision(turn.faulty_span, text, turn.faulty_span_skip or 0).start] == sound_start
    assert turn.hint.endswith(f"search with {json.dumps(RIGHT)}")


def test_other_turns():
    assert not flagged(call('{"pages": 7.0, "days": 6}'), RIGHT).is_bad_turn
    assert flagged(call('{"on": 1}'), {"on": True}).hint.startswith('The user wants "on": true.')
    assert flagged(call("{}"), {}, name="find").faulty_span == "search"
    too_few = flagged(call("{}"), {}, {})
    assert (too_few.hint, too_few.faulty_span) == (
        "Make exactly 2 calls now, in one turn: search with {}, then search with {}",
        None,
    )
    in_words = flagged(answer("Done."), RIGHT)
    assert (in_words.is_bad_turn, in_words.hint) == (True, None)
