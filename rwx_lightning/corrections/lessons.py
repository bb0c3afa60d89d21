"""What an edit says of the original turn: a hint, and which of its text was wrong."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from rwx_lightning.corrections.diffs import diff_blocks
from rwx_lightning.sessions.schema import Function, Message
from rwx_lightning.sessions.values import as_text, decoded

_MAX_LESSONS = 8
_MAX_QUOTED_CHARACTERS = 1000
_MAX_REASON_CHARACTERS = 1000
_WORDS_AROUND = 4  # So many words on each side of a change are quoted with it.


class Lesson(NamedTuple):
    """A hint states what is right. It does not repeat the wrong text, which a model would copy."""

    hint: str
    faulty_span: str | None  # None if no text of the original was wrong, as when something was only added.


def lesson_of(old: Message, new: Message, reasons: list[str]) -> Lesson:
    """One hint of the person's own reasons and of each change, with the first text that was wrong."""
    lessons = []
    for old_call, new_call in zip_longest(_functions(old), _functions(new)):
        if lesson := _lesson_of_call(old_call, new_call):
            lessons.append(lesson)
    lessons += _lessons_of_text(old.content or "", new.content or "", "Say")
    lessons += _lessons_of_text(old.reasoning_content or "", new.reasoning_content or "", "Keep in mind")

    sentences = [_as_sentence(reason) for reason in reasons if reason.strip()]
    sentences += [lesson.hint for lesson in lessons[:_MAX_LESSONS]]
    hint = " ".join(dict.fromkeys(sentences))
    for lesson in lessons:
        if lesson.faulty_span and lesson.faulty_span.strip():
            return Lesson(hint, lesson.faulty_span)
    return Lesson(hint, None)


def _functions(turn: Message) -> list[Function]:
    return [call.function for call in turn.tool_calls or []]


def _as_sentence(reason: str) -> str:
    reason = reason.strip()[:_MAX_REASON_CHARACTERS]
    if reason.endswith((".", "!", "?")):
        return reason
    return f"{reason}."


def _lesson_of_call(old: Function | None, new: Function | None) -> Lesson | None:
    """Compare the calls at one place in two turns. One of the turns may have no call there."""
    if new is None:
        assert old
        return Lesson("Make no further call.", old.name)
    wanted = _written_arguments(new) or {}
    if old is None:
        return Lesson(_call_hint(new.name, wanted, given={}), None)
    if old.name != new.name:
        return Lesson(_call_hint(new.name, wanted, given={}), old.name)

    given = _written_arguments(old)
    if given == wanted:
        return None
    given = given or {}
    return Lesson(_call_hint(new.name, wanted, given), _wrong_argument(old, given, wanted))


def _written_arguments(call: Function) -> dict[str, str] | None:
    """Each argument as JSON text, in which 1 and true differ. None if the arguments are broken."""
    arguments = decoded(call.arguments)
    if not isinstance(arguments, dict):
        return None
    return {key: json.dumps(value, ensure_ascii=False) for key, value in arguments.items()}


def _call_hint(name: str, wanted: dict[str, str], given: dict[str, str]) -> str:
    if not wanted:
        return f"Call {name} with no arguments."
    changed = {key: value for key, value in wanted.items() if given.get(key) != value}
    if changed:
        return f"Call {name} with {_listed(changed)}."
    return f"Call {name} with only {_listed(wanted)}."  # The edit only removed arguments.


def _listed(arguments: dict[str, str]) -> str:
    listed = ", ".join(f"{key}={value}" for key, value in arguments.items())
    return listed[:_MAX_QUOTED_CHARACTERS]


def _wrong_argument(old: Function, given: dict[str, str], wanted: dict[str, str]) -> str | None:
    """The span of the first wrong argument: its name if it should not be there, or else its value."""
    for key, value in given.items():
        if key not in wanted:
            return key
        if value != wanted[key]:
            return _span_of_value(old, key, value.strip('"'))
    return None


def _span_of_value(call: Function, key: str, value: str) -> str:
    text = as_text(decoded(call.arguments))
    label = f"{json.dumps(key, ensure_ascii=False)}: "
    after_label = text.index(label) + len(label)
    start = text.index(value, after_label)
    return _last_occurring(text, start, start + len(value))


def _lessons_of_text(old: str, new: str, verb: str) -> Iterator[Lesson]:
    """A lesson for each changed stretch of a text, which quotes the new words with a few on either side."""
    old_words = list(re.finditer(r"\S+", old))
    new_words = re.findall(r"\S+", new)
    stretches = _changed_stretches([word[0] for word in old_words], new_words)
    for blocks in stretches[:_MAX_LESSONS]:
        first = blocks[0]
        last = blocks[-1]
        span = None
        if wrong_words := old_words[first.src_start : last.src_end]:
            span = _last_occurring(old, wrong_words[0].start(), wrong_words[-1].end())

        right_words = new_words[max(0, first.dest_start - _WORDS_AROUND) : last.dest_end + _WORDS_AROUND]
        if right_words:
            quoted = " ".join(right_words)[:_MAX_QUOTED_CHARACTERS]
            yield Lesson(f'{verb}: "{quoted}"', span)
        else:
            yield Lesson("Do not explain; act.", span)


def _changed_stretches(old_words: list[str], new_words: list[str]) -> list[list[Any]]:
    """The changed blocks of a diff, in groups. Blocks whose quotations would touch are in one group."""
    stretches: list[list[Any]] = []
    previous_end = 0
    for block in diff_blocks(old_words, new_words):
        if block.tag == "equal":
            continue
        if not stretches or block.src_start - previous_end > 2 * _WORDS_AROUND:
            stretches.append([])
        stretches[-1].append(block)
        previous_end = block.src_end
    return stretches


def _last_occurring(text: str, start: int, stop: int) -> str:
    """Training finds a span by its last occurrence, so the span is lengthened until no later one is left.

    In `{"a": "1", "b": "100"}`, the first `1` becomes `1"`.
    """
    while start < stop and text.find(text[start:stop], start + 1) >= 0:
        stop += stop - start
    return text[start:stop]
