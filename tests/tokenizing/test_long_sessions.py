"""Sessions past the length limit: their later turns are left out, or trained in windows."""

import pytest

from tests.harness import prepared, turns_of
from tests.samples import (
    SEARCH,
    answer,
    call,
    hinted,
    result,
    session,
    tiny_tokenizer,
    user,
)


def long_session(hint="Count on."):
    messages = [{"role": "system", "content": "The rules."}, user("The first request.")]
    for number in range(15):
        labels = hinted(hint) if number % 4 == 0 else {}
        messages += [call(f'{{"query": "q{number}."}}'), result(f"r{number}."), answer(f"a{number}.", **labels)]
        messages.append(user(f"u{number}."))
    return session("long", *messages, tools=[SEARCH])


def test_turns_past_the_limit_are_left_out_and_counted(tmp_path):
    tokenizer = tiny_tokenizer()
    whole = turns_of(prepared(tmp_path, [long_session()], tokenizer))
    data = prepared(tmp_path, [long_session()], tokenizer, max_length=whole[9].student.stop)
    assert [turn.context.tolist() for turn in turns_of(data)] == [turn.context.tolist() for turn in whole[:10]]
    assert data.report.turn_notes == {"past the length limit": 20}


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3"])
@pytest.mark.parametrize("limit", [600, 900])
def test_windows_train_each_turn_once_with_the_head_and_recent_history(tmp_path, template, limit):
    tokenizer = tiny_tokenizer(template)
    whole = turns_of(prepared(tmp_path, [long_session()], tokenizer))
    data = prepared(tmp_path, [long_session()], tokenizer, max_length=limit, long="window")
    assert [turn.targets.tolist() for turn in turns_of(data)] == [turn.targets.tolist() for turn in whole]
    for turn, uncut in zip(turns_of(data), whole, strict=True):
        context, full = tokenizer.decode(turn.context), tokenizer.decode(uncut.context)
        assert turn.student.stop <= limit
        assert context.startswith(full[: full.index("The first request.") + 18])
        assert context[-70:] == full[-70:]
    segments = data.store.segments(0)
    assert len(segments) > 2
    assert all(segment.turns[-1].student.stop > limit - 110 for segment in segments)


def test_hints_never_move_a_cut(tmp_path):
    cuts = []
    for hint in ("Short.", "Very long. " * 200):
        data = prepared(tmp_path, [long_session(hint)], tiny_tokenizer(), max_length=700, long="window")
        cuts.append([turn.student.stop for turn in turns_of(data)])
    assert cuts[0] == cuts[1]


def test_a_turn_that_fits_no_window_is_counted(tmp_path):
    messages = [
        user("Go"),
        answer("a"),
        user("b"),
        answer("x y " * 999),
        user("c"),
        answer("d"),
        user("e"),
        answer("f"),
    ]
    data = prepared(tmp_path, [session("s", *messages)], tiny_tokenizer(), max_length=200, long="window")
    assert [tiny_tokenizer().decode(turn.targets[:1]) for turn in turns_of(data)] == ["a", "f"]
    assert data.report.turn_notes == {"past the length limit": 2}
