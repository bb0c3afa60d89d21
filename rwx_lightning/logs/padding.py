"""Undo what a trip through a table does to tools and arguments.

A table gives each object in a column the keys of all, as null. Where a column has a float, its integers become floats.
"""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.tool_schemas import parameters_by_name, parameters_of
from rwx_lightning.sessions.values import as_list

_MAY_HOLD_NULL = ("default", "const", "enum", "example", "examples")  # A schema's other keywords never do.


def unpad(messages: Any, tools: Any, is_table_row: bool) -> None:
    """Restore, in place, messages that are still as they were logged, and tools that are already normal.

    The model may have written a null itself, so nulls are dropped only from a record that is plainly padded.
    """
    if not isinstance(messages, list):
        return
    if not isinstance(tools, list):
        tools = []
    is_padded = _has_padded_messages(messages) or _has_padded_schema(_functions(tools))
    if not (is_padded or is_table_row):
        return
    if is_padded:
        tools[:] = _without_nulls(tools)
    schemas = parameters_by_name(_functions(tools))
    for call in _calls(messages):
        schema = schemas.get(str(call.get("name")))
        for key in call.keys() & {"arguments", "input", "args"}:
            call[key] = _restored(call[key], schema, drops_nulls=is_padded)


def _functions(tools: list[Any]) -> list[Json]:
    """A provider's built-in tools are left out, since a null in their settings is no sign of a table."""
    return [tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("function"), dict)]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _has_padded_messages(messages: list[Any]) -> bool:
    """Whether all messages have the same keys, and the first has a null `tool_calls` that it has no use for."""
    if not messages or not isinstance(messages[0], dict):
        return False
    first = messages[0]
    if "tool_calls" not in first or first["tool_calls"] is not None:
        return False
    return all(isinstance(message, dict) and message.keys() == first.keys() for message in messages)


def _has_padded_schema(tools: list[Any]) -> bool:
    if b":null" not in to_json(tools):  # This is much quicker than the search.
        return False
    return any(_has_stray_null(parameters_of(tool)) for tool in tools)


def _has_stray_null(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_has_stray_null, schema))
    if not isinstance(schema, dict):
        return False
    values = [value for keyword, value in schema.items() if keyword not in _MAY_HOLD_NULL]
    return any(value is None or _has_stray_null(value) for value in values)


def _calls(messages: list[Any]) -> Iterator[Json]:
    """Every object in the messages that may hold a call's name and arguments."""
    for message in messages:
        if not isinstance(message, dict) or message.get("role") == "tool":
            continue
        for field in ("tool_calls", "function_call", "content"):
            for call in as_list(message.get(field)):
                if not isinstance(call, dict):
                    continue
                if isinstance(call.get("function"), dict):
                    yield call["function"]
                else:
                    yield call


def _restored(value: Any, schema: Any, drops_nulls: bool) -> Any:
    """The value with the integers that its schema names. Arguments that were logged as text pass as they are."""
    if not isinstance(schema, dict):
        schema = {}
    if isinstance(value, list):
        return [_restored(item, schema.get("items"), drops_nulls) for item in value]
    if isinstance(value, dict):
        properties = schema.get("properties") or {}
        required = schema.get("required") or ()
        restored = {}
        for key, item in value.items():
            if item is None and drops_nulls:
                is_meant = key in required and "null" in _types(properties.get(key))
                if not is_meant:
                    continue
            restored[key] = _restored(item, properties.get(key), drops_nulls)
        return restored
    if isinstance(value, float) and value.is_integer() and _types(schema) - {"null"} == {"integer"}:
        return int(value)
    return value


def _types(schema: Any) -> set[str]:
    """The JSON types that a schema allows, in any of its alternatives."""
    if not isinstance(schema, dict):
        return set()
    types = {str(name) for name in as_list(schema.get("type") or [])}
    for alternative in schema.get("anyOf") or []:
        types |= _types(alternative)
    return types
