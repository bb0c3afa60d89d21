"""Read the loosely typed values of a record: JSON that is kept as text, flags, and keys with several names."""

import json
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from rwx_lightning.errors import first_problem
from rwx_lightning.sessions.schema import Json, Message


class RecordError(ValueError):
    """A fault in one record. The reader adds its place; the message never quotes its text."""


def reason_for(error: RecordError | ValidationError) -> str:
    """Why a record was refused, without any of its text."""
    if isinstance(error, ValidationError):
        key, cause = first_problem(error)
        return f"{key}: {cause}"
    return str(error)


def decoded(value: Any) -> Any:
    """Parse JSON that is held as a string, sometimes twice over. Any other value is returned as it is."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = from_json(value)
        except ValueError:
            break
    return value


def json_at(text: str, start: int) -> tuple[Any, int]:
    """The JSON value that begins at `start`, and where it ends. Raises `ValueError` if it is broken or too deep."""
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    # Python's parser goes as deep as the stack allows, which is deeper than the value could be written back.
    return from_json(text[start:end]), end


def json_object(arguments: str) -> Json | None:
    """A call's arguments, if they are one JSON object. No text at all is an empty one."""
    try:
        parsed = from_json(arguments.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    if isinstance(parsed, dict):
        return parsed
    return None


def respelled(arguments: str) -> str:
    """A call's arguments in one spacing and order of keys, so that two spellings of them compare equal."""
    return json.dumps(decoded(arguments), sort_keys=True)


def said(messages: list[Message]) -> list[Any]:
    """What was written, in a form to compare: without ids, labels or the spacing of arguments."""
    written = []
    for message in messages:
        calls = [(call.function.name, respelled(call.function.arguments)) for call in message.tool_calls or []]
        written.append((message.role, message.content or "", message.reasoning_content or "", calls))
    return written


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def as_list(value: Any) -> list[Any]:
    """Where a log has one item, it often leaves out the list around it."""
    if isinstance(value, list):
        return value
    return [value]


def is_true(flag: Any) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes", "y", "on", "t")


def take(fields: Json, *names: str) -> Any:
    """Remove and return a field that has several spellings: the first of `names` that is there and is not null."""
    for name in names:
        if fields.get(name) is not None:
            return fields.pop(name)
    return None
