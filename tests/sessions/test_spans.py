"""A faulty span is found in its turn's text."""

import pytest

from rwx_lightning.sessions.spans import decision


@pytest.mark.parametrize(
    ("span", "text", "skip", "before", "chosen"),
    [
        ("six", '{"days": "six"}', 0, '{"days":', ' "six'),
        ("6", '{"days": 6, "id": "TI66"}', 0, '{"days":', " 6"),
        ("all", '{"scope": "all"}</tool_call>', 0, '{"scope":', ' "all'),
        ("6", '{"days": 6, "pages": 6}', 1, '{"days":', " 6"),
        ("2", "Your W-2 is here.", 0, "Your W-", "2"),
        ('a"b', '{"q":"a\\"b"}', 0, '{"q":', '"a\\"b'),
        ("ear", "a year", 0, "a y", "ear"),
    ],
)
def test_a_span_starts_at_the_decision(span, text, skip, before, chosen):
    place = decision(span, text, skip)
    assert (text[: place.start], text[place.start : place.stop]) == (before, chosen)
