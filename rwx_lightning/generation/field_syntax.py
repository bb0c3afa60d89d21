"""Read arguments that are written as fields between markers, as in `<parameter=days>6</parameter>`."""

import ast
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from rwx_lightning.generation.example_calls import (
    ANY_NAME,
    FIRST_KEY,
    FIRST_NUMBER,
    FIRST_TEXT,
    SECOND_KEY,
    SECOND_NUMBER,
    SECOND_TEXT,
    Arguments,
    after,
    as_pattern,
    before,
    between,
    distinct_start,
    rendered,
)
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.units import shared_end, units
from rwx_lightning.tool_calls.toolbox import Toolbox


class _Markers(NamedTuple):
    """Patterns for what a template writes around a field's value."""

    assignment: str  # Between the key and the value.
    separator: str  # Between the value and the next key.
    end: str  # After the call's last value.


class FieldSyntax:
    """A reader of arguments that are written as fields. A template may mark text otherwise than other values."""

    def __init__(self, renderer: Renderer) -> None:
        around_text = _markers(renderer, FIRST_TEXT, SECOND_TEXT)
        around_others = _markers(renderer, FIRST_NUMBER, SECOND_NUMBER)
        self._marks_text = around_text != around_others
        next_key = f"(?={ANY_NAME}(?:{around_text.assignment}|{around_others.assignment}))"
        self._text_field = _field_pattern(around_text, next_key)
        self._other_field = _field_pattern(around_others, next_key)

        # The quotation mark is what stands both before and after a text.
        example = rendered(renderer, {FIRST_KEY: FIRST_TEXT, SECOND_KEY: SECOND_TEXT})
        unit_after_text = units(after(example, FIRST_TEXT))[0]
        self._quote = shared_end(before(example, FIRST_TEXT), unit_after_text)

    def read(self, text: str, position: int, tool: str, tools: Toolbox) -> Arguments | None:
        """The fields from `position` to the end of the call."""
        values = {}
        while True:
            field = self._text_field.match(text, position) or self._other_field.match(text, position)
            if field is None:
                return None
            values[field["key"]] = self._value(field, tool, tools)
            if field["end"] is not None:
                return Arguments(json.dumps(values, ensure_ascii=False), field.start("end"))
            position = field.end()

    def _value(self, field: re.Match[str], tool: str, tools: Toolbox) -> Any:
        if self._marks_text:
            is_text = field.re is self._text_field
        else:  # Only the schema can tell 6 from "6".
            is_text = _is_text(field["value"], tools.argument_schema(tool, field["key"]))
        written = field["value"]
        if is_text:
            return written
        if len(self._quote) > 1:  # Gemma has a special token for the quotation mark, and uses it inside lists too.
            written = written.replace(self._quote, '"')
        return _literal(written)


def _markers(renderer: Renderer, first_value: Any, second_value: Any) -> _Markers:
    """The markers around values of the same type as these two."""
    example = rendered(renderer, {FIRST_KEY: first_value, SECOND_KEY: second_value})
    assignment = between(example, FIRST_KEY, str(first_value))
    separator = between(example, str(first_value), SECOND_KEY)
    end = distinct_start(after(example, str(second_value)), unlike=separator)
    return _Markers(as_pattern(assignment), as_pattern(separator), as_pattern(end))


def _field_pattern(markers: _Markers, next_key: str) -> re.Pattern[str]:
    """A key and its value, followed by another field or by the end of the call."""
    field = f"(?P<key>{ANY_NAME}){markers.assignment}(?P<value>.*?)"
    return re.compile(f"{field}(?:{markers.separator}{next_key}|(?P<end>{markers.end}))", re.DOTALL)


def _is_text(written: str, schema: Json) -> bool:
    """Whether the schema takes only a text here, or only a text or a null that this is not."""
    types: set[str] = set()
    for option in [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]:
        if isinstance(option, dict):
            types.update(map(str, as_list(option.get("type", []))))
    if "null" in types and written in ("null", "None"):
        return False
    return types - {"null"} == {"string"}


def _literal(text: str) -> Any:
    """Templates write a value as JSON or as Python does. Any other text is a string."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(parse(text)))  # The round trip refuses what JSON cannot hold, such as a set.
    return text
