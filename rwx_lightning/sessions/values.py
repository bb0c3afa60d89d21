"""Read the loosely typed values of a record: JSON that is kept as text, flags, and keys with several names."""

import json
from typing import Any

from pydantic_core import from_json

from rwx_lightning.sessions.schema import Json


class RecordError(ValueError):
    """A fault in one record. The reader adds its place; the message never quotes its text."""


def decoded(value: Any) -> Any:
    """Logs often hold JSON as a string, sometimes twice over."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = from_json(value)
        except ValueError:
            break
    return value


def json_object(arguments: str) -> Json | None:
    """A call's arguments, if they are one JSON object. No text at all is an empty one."""
    try:
        parsed = from_json(arguments.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_true(flag: Any) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes", "y", "on", "t")


def take(fields: Json, *names: str) -> Any:
    """Remove and return the first of several spellings of a field."""
    return next((fields.pop(name) for name in names if fields.get(name) is not None), None)
