"""Find a turn's faulty span in its text, and the place where the wrong choice was made."""

import json
import re

from rwx_lightning.sessions.schema import Function, Message, ToolCall

# A value is chosen together with what leads into it: `"six"` differs from `6` at the quote, and `6` from `"6"` at the
# space, since the tokenizer joins the space to the quote.
_LEAD_IN = re.compile(r""" ?(\\?["'])?\Z""")
_LONGEST_LEAD_IN = 3  # A space, a backslash and a quote.


def occurrences(span: str, text: str) -> list[range]:
    """Where `span` stands on its own in `text`: `6` is in `"days": 6`, but not in `TI66`."""
    pattern = re.escape(span)
    if re.match(r"\w", span[0]):
        pattern = rf"(?<!\w){pattern}"
    if re.match(r"\w", span[-1]):
        pattern = rf"{pattern}(?!\w)"
    return [range(*match.span()) for match in re.finditer(pattern, text)]


def as_in_json(span: str) -> str:
    """The span as it is written inside a JSON string."""
    return json.dumps(span, ensure_ascii=False)[1:-1]


def text_of_calls(calls: list[ToolCall]) -> str:
    """The text in which a faulty span is looked for."""
    return " ".join(f"{call.function.name} {call.function.arguments}" for call in calls)


def later_occurrences(span: str, rest_of_call: str, call: Function, turn: Message) -> int:
    """How often a span of `call` recurs in the rest of that call, and in the turn's later calls."""
    calls = turn.tool_calls or []
    position = [id(other.function) for other in calls].index(id(call))  # By identity, as two calls may be equal.
    rest = f"{rest_of_call} {text_of_calls(calls[position + 1 :])}"
    return len(occurrences(span, rest) or occurrences(as_in_json(span), rest))


def last_quoted(span: str, text: str) -> range | None:
    """The last place that has the span's characters, as they are or escaped as in a call's arguments."""
    for form in (span, as_in_json(span)):
        start = text.rfind(form)
        if start >= 0:
            return range(start, start + len(form))
    return None


def decision(span: str, text: str, skip: int = 0) -> range | None:
    """The characters from the wrong choice to the end of the span. `skip` passes over that many later occurrences."""
    places = occurrences(span, text) or occurrences(as_in_json(span), text)
    place: range | None
    if places:
        last = len(places) - 1
        place = places[max(0, last - skip)]
    else:
        place = last_quoted(span, text)
    if place is None:
        return None
    before = text[max(0, place.start - _LONGEST_LEAD_IN) : place.start]
    lead_in = _LEAD_IN.search(before)
    assert lead_in  # The pattern also matches an empty text.
    return range(place.start - len(lead_in[0]), place.stop)
