"""What an edit says of the original turn: a hint, and which of its text was wrong."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from rapidfuzz.distance import Indel

from rwx_lightning.sessions.schema import Function, Message
from rwx_lightning.sessions.values import as_text, decoded

_MAX_LESSONS, _MAX_QUOTED, _MAX_REASON, _WORDS_AROUND = 8, 1000, 1000, 4

Lesson = tuple[str, str | None]


def lesson_of(old: Message, new: Message, reasons: list[str]) -> Lesson:
    """The hint states what is right. It does not repeat the wrong text, which a model would copy."""
    calls = ([call.function for call in turn.tool_calls or []] for turn in (old, new))
    lessons = [lesson for pair in zip_longest(*calls) for lesson in _of_call(*pair)]
    lessons += _of_text(old.content or "", new.content or "", "Say")
    lessons += _of_text(old.reasoning_content or "", new.reasoning_content or "", "Keep in mind")
    stated = [reason.strip()[:_MAX_REASON] for reason in reasons if reason.strip()]
    sentences = [reason if reason[-1] in ".!?" else f"{reason}." for reason in stated] + [
        hint for hint, _ in lessons[:_MAX_LESSONS]
    ]
    return " ".join(dict.fromkeys(sentences)), next((span for _, span in lessons if span and span.strip()), None)


def _written(call: Function) -> dict[str, str] | None:
    """Each argument as JSON, in which 1 is not true. None if they are broken."""
    arguments = decoded(call.arguments)
    if not isinstance(arguments, dict):
        return None
    return {key: json.dumps(value, ensure_ascii=False) for key, value in arguments.items()}


def _wrong_argument(old: Function, key: str, value: str) -> str:
    text, value = as_text(decoded(old.arguments)), value.strip('"')
    start = text.index(value, text.index(label := f"{json.dumps(key, ensure_ascii=False)}: ") + len(label))
    return _last_occurring(text, start, start + len(value))


def _of_call(old: Function | None, new: Function | None) -> Iterator[Lesson]:
    if new is None:
        assert old
        yield "Make no further call.", old.name
        return
    before, wanted = _written(old) if old and old.name == new.name else None, _written(new) or {}
    if before == wanted:
        return
    span = old.name if old and old.name != new.name else None
    if old and (wrong := [(key, value) for key, value in (before or {}).items() if wanted.get(key) != value]):
        span = _wrong_argument(old, *wrong[0]) if wrong[0][0] in wanted else wrong[0][0]
    changed = {key: value for key, value in wanted.items() if (before or {}).get(key) != value}
    listed = ", ".join(f"{key}={value}" for key, value in (changed or wanted).items())[:_MAX_QUOTED]
    yield f"Call {new.name} with {'only ' * bool(wanted and not changed)}{listed or 'no arguments'}.", span


def _of_text(old: str, new: str, verb: str) -> Iterator[Lesson]:
    before, after = (list(re.finditer(r"\S+", text)) for text in (old, new))
    blocks = Indel.opcodes([word[0] for word in before], [word[0] for word in after])
    passages: list[list[Any]] = []  # Changes that are near one another.
    for block in (block for block in blocks if block.tag != "equal"):
        if not passages or block.src_start - passages[-1][-1].src_end > 2 * _WORDS_AROUND:
            passages.append([])
        passages[-1].append(block)
    for first, last in ((passage[0], passage[-1]) for passage in passages[:_MAX_LESSONS]):
        quoted = " ".join(
            word[0] for word in after[max(0, first.dest_start - _WORDS_AROUND) : last.dest_end + _WORDS_AROUND]
        )
        wrong = before[first.src_start : last.src_end]
        span = _last_occurring(old, wrong[0].start(), wrong[-1].end()) if wrong else None
        yield f'{verb}: "{quoted[:_MAX_QUOTED]}"' if quoted else "Do not explain; act.", span


def _last_occurring(text: str, start: int, stop: int) -> str:
    """A span is found by its last occurrence, so it is lengthened until that is this one."""
    while start < stop and text.find(text[start:stop], start + 1) >= 0:
        stop += stop - start
    return text[start:stop]
