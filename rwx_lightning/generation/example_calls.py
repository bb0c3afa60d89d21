"""Render calls with made-up names and values, and turn the template's text around those into patterns."""

import json
import re
from typing import NamedTuple

from rwx_lightning.sessions.schema import Json
from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST, example_call, example_turn
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.units import shared_start, units

ANY_NAME = r"[\w.-]+"

# The parts of the example calls. No template has these in its own text, so each can be found again once rendered.
TOOL = "Zname"
_CALL_ID = "Zid000000"
FIRST_KEY = "Za"
SECOND_KEY = "Zb"
FIRST_TEXT = "Zone"
SECOND_TEXT = "Ztwo"
FIRST_NUMBER = 1111
SECOND_NUMBER = 2222


class Arguments(NamedTuple):
    """A call's arguments, as read from a text."""

    text: str  # JSON, unless the model wrote broken JSON.
    stop: int  # Where they end in the text.


def rendered(renderer: Renderer, *arguments_of_calls: Json) -> str:
    """The template's text for a turn that makes one example call with each set of arguments."""
    calls = []
    for arguments in arguments_of_calls:
        call = example_call(renderer.template.arguments(json.dumps(arguments)), TOOL)
        call["id"] = _CALL_ID
        calls.append(call)
    return renderer.turn([EXAMPLE_REQUEST, example_turn(*calls)], None, 1, False).target


def as_pattern(text: str) -> str:
    """A regular expression for a template's own text. It allows any white space, any tool and any call id."""
    parts = []
    for unit in units(re.sub(r"\s+", " ", text)):
        if unit.isspace():
            parts.append(r"\s*")
        else:
            parts.append(re.escape(unit))
    return "".join(parts).replace(_CALL_ID, ANY_NAME).replace(TOOL, ANY_NAME)


def distinct_start(text: str, unlike: str) -> str:
    """As much of `text` as tells it from `unlike`: the start that they share, and the next visible unit."""
    shared = shared_start(text, unlike)
    rest = text[len(shared) :]
    for unit in units(rest):
        if not unit.isspace():
            return shared + before(rest, unit) + unit
    return shared


def before(text: str, part: str) -> str:
    return text.partition(part)[0]


def after(text: str, part: str) -> str:
    return text.partition(part)[2]


def between(text: str, first: str, second: str) -> str:
    return before(after(text, first), second)
