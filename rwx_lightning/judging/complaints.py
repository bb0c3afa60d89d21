"""What a server said when it refused a request, in a form that may be shown.

A server may echo the request or the key. So each word that occurs in either is hidden, unless it is a common one.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.judging.dialects import field_names
from rwx_lightning.sessions.schema import Json

_MAX_CHARACTERS = 400
# The fields of an error that hold its cause, or hold other errors. FastAPI's `input`, which is an echo, is not one.
_TELLING_FIELDS = ("error", "detail", "loc", "message", "msg")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_WORD = re.compile(r"(?:\\+[ux]|[\w-])+")
_HIDDEN = "***"
_HIDDEN_RUN = re.compile(r"\*\*\*(?:\W{0,3}\*\*\*)+")

# Errors are made of these words, and none of them says anything of a session.
_COMMON = """
a about after all allowed an and any api are argument arguments as assistant at auto be been body but by call calls
can cannot check choice completion content context could default do does error exceed exceeded exceeds exist expected
extra failed field fields find for format found from function has have however if in input inputs instead invalid is it
its json key large length limit long max maximum may message messages missing model more must name no not object of on
one only or parameter parameters pass payload permitted please prompt property provided rate reason reasoning received
reduce request requested required requires response role schema seed server set should size string support supported
system temperature than that the this to token tokens too tool tools try type unknown use user valid value was when
which with you your 0 1
"""
_COMMON_WORDS = frozenset(_COMMON.split())


def complaint_in(body: Any, request: Json, api_key: str) -> str:
    """The cause in the body of an error, on one line. It is empty if the server gave none."""
    private = json.dumps([request["messages"], request.get("tools"), api_key], ensure_ascii=False).casefold()
    our_words = _COMMON_WORDS | field_names(request)

    def hide_if_private(match: re.Match[str]) -> str:
        word = match[0].casefold()
        if word in our_words:
            return match[0]
        # A part of a word counts too, since an echo may be cut short. So does any word with an escaped letter.
        if word in private or "\\" in word:
            return _HIDDEN
        return match[0]

    said = _ESCAPED_SPACE.sub(" ", " ".join(_texts_in(body)))
    shown = _HIDDEN_RUN.sub(_HIDDEN, _WORD.sub(hide_if_private, " ".join(said.split())))
    return shown[:_MAX_CHARACTERS].rstrip(".")


def _texts_in(body: Any) -> Iterator[str]:
    if isinstance(body, str):
        yield body
    elif isinstance(body, list):  # Gemini wraps its error in a list, and FastAPI lists several.
        for item in body:
            yield from _texts_in(item)
    elif isinstance(body, dict):
        for field in _TELLING_FIELDS:
            yield from _texts_in(body.get(field))
