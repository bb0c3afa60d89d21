"""Undo what a trip through a table does to tools and arguments.

A table gives each object in a column the keys of all, as null. Where a column has a float, its integers become floats.
"""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from rwx_lightning.sessions.schema import Json

_MAY_HOLD_NULL = ("default", "const", "enum", "example", "examples")  # A schema's other keywords never do.


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def unpad(messages: Any, tools: Any, is_table_row: bool) -> None:
    """In place, on messages as they were logged and normal tools. A null stays unless the record is plainly padded."""
    if not isinstance(messages, list):
        return
    tools = tools if isinstance(tools, list) else []
    is_padded = _has_padded_messages(messages) or _has_padded_schema(tools)
    if is_padded:
        tools[:] = without_nulls(tools)
    if is_padded or is_table_row:
        schemas = {function.get("name"): function.get("parameters") for function in _functions(tools)}
        for call in _calls(messages):
            for key in call.keys() & {"arguments", "input", "args"}:
                call[key] = _restored(call[key], schemas.get(str(call.get("name"))), is_padded)


def _has_padded_messages(messages: list[Any]) -> bool:
    """All have the same keys, even those that their role has no use for."""
    first = messages[0] if messages else None
    if not (isinstance(first, dict) and first.get("tool_calls", ()) is None):
        return False
    return all(isinstance(message, dict) and message.keys() == first.keys() for message in messages)


def _functions(tools: list[Any]) -> list[Json]:
    functions = (tool.get("function") for tool in tools if isinstance(tool, dict))
    return [function for function in functions if isinstance(function, dict)]


def _has_padded_schema(tools: list[Any]) -> bool:
    if b":null" not in to_json(tools):  # Much quicker than the search.
        return False
    return any(_has_stray_null(function.get("parameters")) for function in _functions(tools))


def _has_stray_null(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_has_stray_null, schema))
    if not isinstance(schema, dict):
        return False
    values = [value for keyword, value in schema.items() if keyword not in _MAY_HOLD_NULL]
    return any(value is None or _has_stray_null(value) for value in values)


def _calls(messages: list[Any]) -> Iterator[Json]:
    """Whatever may hold a call's name and arguments."""
    for message in messages:
        if not isinstance(message, dict) or message.get("role") == "tool":
            continue
        for field in ("tool_calls", "function_call", "content"):
            held = message.get(field)
            for call in held if isinstance(held, list) else [held]:
                if isinstance(call, dict):
                    yield call["function"] if isinstance(call.get("function"), dict) else call


def _restored(value: Any, schema: Any, drops_nulls: bool) -> Any:
    """Arguments that were logged as text pass as they are."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, list):
        return [_restored(item, schema.get("items"), drops_nulls) for item in value]
    if isinstance(value, dict):
        properties = schema.get("properties") or {}
        required = schema.get("required") or ()
        return {
            key: _restored(item, properties.get(key), drops_nulls)
            for key, item in value.items()
            if item is not None or not drops_nulls or (key in required and "null" in _types(properties.get(key)))
        }
    is_integer = isinstance(value, float) and value.is_integer() and _types(schema) - {"null"} == {"integer"}
    return int(value) if is_integer else value


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    named = schema.get("type") or []
    alternatives = map(_types, schema.get("anyOf") or [])
    return set(map(str, named if isinstance(named, list) else [named])).union(*alternatives)
