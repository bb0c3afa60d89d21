"""Find a turn's faulty span in its text, and the place where the wrong choice was made."""

import json
import re

# A value is chosen with what leads into it: `"six"` parts from `6` at the quote, and `6` from `"6"` at the space.
_LEAD_IN = re.compile(r""" ?(\\?["'])?\Z""")


def occurrences(span: str, text: str) -> list[range]:
    """Where `span` stands on its own in `text`: `6` is in `"days": 6`, but not in `TI66`."""
    pattern = re.escape(span)
    if re.match(r"\w", span[0]):
        pattern = rf"(?<!\w){pattern}"
    if re.match(r"\w", span[-1]):
        pattern = rf"{pattern}(?!\w)"
    return [range(*match.span()) for match in re.finditer(pattern, text)]


def as_in_json(span: str) -> str:
    return json.dumps(span, ensure_ascii=False)[1:-1]


def last_quoted(span: str, text: str) -> range | None:
    """The last place that has the span's characters, as they are or escaped as in a call's arguments."""
    for form in (span, as_in_json(span)):
        if (start := text.rfind(form)) >= 0:
            return range(start, start + len(form))
    return None


def decision(span: str, text: str, skip: int = 0) -> range | None:
    """The characters from the wrong choice to the end of the span. `skip` passes over that many later occurrences."""
    places = occurrences(span, text) or occurrences(as_in_json(span), text)
    place = places[max(0, len(places) - 1 - skip)] if places else last_quoted(span, text)
    if place is None:
        return None
    lead_in = _LEAD_IN.search(text[max(0, place.start - 3) : place.start])
    assert lead_in  # It may be empty.
    return range(place.start - len(lead_in[0]), place.stop)
