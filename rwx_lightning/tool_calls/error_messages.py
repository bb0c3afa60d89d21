"""Reduce a failed result to its message, so that the failures that have one cause can be counted and named together."""

import re
from typing import Any

from rwx_lightning.sessions.schema import Function
from rwx_lightning.sessions.values import decoded
from rwx_lightning.tool_calls.failures import TRACEBACK
from rwx_lightning.tool_calls.parsing import without_result_tags
from rwx_lightning.tool_calls.places import named_in

WILDCARD = "*"

_LONGEST_MESSAGE = 200  # Characters.
_SEARCHED_CHARACTERS = 2000
_ENOUGH_WORDS = 4  # A shorter first line, such as `Exit code 1`, is only a heading.
# The fields in which JSON explains a failure, the most telling first.
_MESSAGE_FIELDS = ("error", "errors", "message", "msg", "detail", "reason", "stderr", "content", "text", "output")
_HEADING = re.compile(r"\Aerror: ", re.IGNORECASE)
_WORD = re.compile(r"[\w#$€£~/\\@+-]+(?:[.,:=?&%][\w/\\@+-]+)*", re.ASCII)  # With its inner marks, as in `1,200.50`.
_VARIES = re.compile(r"[\d@/\\]")  # A word with one of these is a number, an id, a date, an address or a path.
_WILDCARDS_IN_A_ROW = re.compile(r"""\*(?:[ ,'"]*\*)+""")


def message_of(result: str) -> str:
    """What a failed result says went wrong, on one line and without its wrapping."""
    text = without_result_tags(result)
    text = _explanation(decoded(text)) or text
    lines = text.splitlines()
    if TRACEBACK in text:
        after_heading = text.rpartition(TRACEBACK)[2].splitlines()
        lines = [line for line in after_heading if line[:1].strip()]  # The frames are indented.

    words: list[str] = []
    for line in lines:
        words += line[:_SEARCHED_CHARACTERS].split()
        if len(words) >= _ENOUGH_WORDS:
            break
    return _HEADING.sub("", " ".join(words))


def _explanation(value: Any) -> str:
    """The text with which a JSON value explains a failure. It is empty if there is none."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and value:
        return _explanation(value[0])
    if isinstance(value, dict):
        fields = {key.lower(): item for key, item in value.items()}
        for name in _MESSAGE_FIELDS:
            if text := _explanation(fields.get(name)):
                return text
    return ""


def masked_message(result: str, call: Function) -> str:
    """The message, with a wildcard for each number, id and value of the call: `no seats on flight *`."""
    message = message_of(result)[:_SEARCHED_CHARACTERS]
    values = set(named_in(message, call).values())
    for value in sorted(values, key=lambda value: (-len(value), value)):  # One value may hold another.
        message = re.sub(rf"(?<![\w/\\@.-]){re.escape(value)}(?![\w/\\@-])", WILDCARD, message)
    message = _WORD.sub(_masked_word, message)
    message = _WILDCARDS_IN_A_ROW.sub(WILDCARD, message)  # A list of any length is one value.
    return message[:_LONGEST_MESSAGE].strip() or WILDCARD


def _masked_word(word: re.Match[str]) -> str:
    if _VARIES.search(word[0]):
        return WILDCARD
    return word[0]


def searched_forms(result: str) -> list[str]:
    """The texts in which `says` looks: the message, and the start of the result as it was logged."""
    return [_plain(message_of(result)), _plain(result[:_SEARCHED_CHARACTERS])]


def says(form: str, pattern: str) -> bool:
    """Whether one of the `searched_forms` holds the pattern's words, in their order. A wildcard is any text."""
    position = 0
    for piece in _plain(pattern).split(WILDCARD):
        start = form.find(piece, position)
        if start < 0:
            return False
        position = start + len(piece)
    return True


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
