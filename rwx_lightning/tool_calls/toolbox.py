"""Check a call against its tool's schema, and word a hint for each way that it breaks it."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from pydantic_core import from_json, to_json
from referencing import Registry
from referencing.exceptions import Unresolvable

from rwx_lightning.sessions.schema import Function, Json, Session
from rwx_lightning.sessions.values import json_object

_MAY_ADD_PROPERTIES = {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas"}
_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters long",
    "maxLength": "at most {} characters long",
    "minItems": "at least {} items long",
    "maxItems": "at most {} items long",
}

Place = Sequence[str | int]  # The keys and indices that lead to a value in a call's arguments.


class Quote(NamedTuple):
    """The wrong part of a call."""

    span: str
    rest: str  # The call's text after it, which tells it from a later part that reads the same.


class Fault(NamedTuple):
    kind: str
    hints: tuple[str, ...]  # Wordings of one hint. None repeats the wrong value, which a small model would copy.
    quote: Quote
    argument: str | None = None


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def listed(values: Iterable[Any], last: str = "or") -> str:
    *others, final = [_dumped(value) for value in values] or ["nothing"]
    return f"{', '.join(others)} {last} {final}" if others else final


def quote_name(call: Function) -> Quote:
    return Quote(call.name if call.name.strip() else '""', call.arguments)


def quote_value(arguments: Json, place: Place) -> Quote:
    value: Any = arguments
    rest = ""
    for step in place:
        if isinstance(value, dict):
            keys = list(value)
            later: Any = {key: value[key] for key in keys[keys.index(step) + 1 :]}
        else:
            later = value[int(step) + 1 :]
        rest = _dumped(later)[1:] + rest
        value = value[step]
    is_text = isinstance(value, str) and value.strip()
    return Quote(value if is_text else _dumped(value), rest)


def _quote_broken(text: str) -> Quote:
    """From the character that a parser stops at. Valid JSON that is no object went wrong at its first."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return Quote(text[min(error.pos, len(text.rstrip()) - 2) :].strip(), "")
    except (ValueError, RecursionError):
        pass
    text = text.strip()
    return Quote(text[:2], text[2:])


def calling(tool: str) -> tuple[str, ...]:
    """Hints that send the teacher to another tool."""
    return f"Call {tool} now.", f'Your next call must start with {{"name": "{tool}"'


def _standard(schema: Any) -> Any:
    """JSON Schema, from the dialects of OpenAPI 3.0 and Gemini."""
    if not isinstance(schema, dict):
        return list(map(_standard, schema)) if isinstance(schema, list) else schema
    own = {key: value if key in ("enum", "const") else _standard(value) for key, value in schema.items()}
    if isinstance(own.get("type"), str):
        own["type"] = own["type"].lower()
    for key, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(own.get(key), bool) and own.pop(key) and bound in own:
            own[key] = own.pop(bound)
    if isinstance(own.get("multipleOf"), float):  # In binary, 19.99 is no multiple of 0.01.
        del own["multipleOf"]
    if isinstance(own.get("required"), bool):
        del own["required"]
    if own.get("nullable") is True:
        return {"anyOf": [own | {"nullable": False}, {"type": "null"}]}
    return own


class Toolbox:
    """A session's tools, ready to check calls against."""

    def __init__(self, tools: list[Json]) -> None:
        functions = [tool.get("function") or tool.get("custom") or tool for tool in tools]
        self.schemas = {function["name"]: function.get("parameters") for function in functions if "name" in function}
        self._validator = lru_cache(maxsize=None)(self._make_validator)

    def _make_validator(self, name: str) -> Any:
        kind = validators.validator_for(schema := _standard(self.schemas[name] or {}), Draft202012Validator)
        try:
            kind.check_schema(schema)
        except SchemaError:
            return None
        return kind(schema, registry=Registry())  # An empty registry fetches no `$ref`.

    def required(self, tool: str) -> list[str]:
        validator = self._validator(tool) if tool in self.schemas else None
        return list(validator.schema.get("required", ())) if validator else []

    def argument_schema(self, tool: str, argument: str) -> Json:
        """Empty where the tool's schema says nothing of the argument."""
        schema: Any = self.schemas.get(tool)
        for key in ("properties", argument):
            schema = schema.get(key) if isinstance(schema, dict) else None
        return schema if isinstance(schema, dict) else {}

    def faults(self, call: Function, failed: bool = False) -> list[Fault]:
        """In the order of the call's text.

        Most schemas do not forbid further arguments, so one counts as a fault only if the call `failed`.
        """
        name = call.name
        if self.schemas and name not in self.schemas:
            tools = listed(self.schemas)
            hints: tuple[str, ...] = f"Call only a tool that exists: {tools}.", f"The tools are {tools}."
            return [Fault("unknown tool", hints, quote_name(call))]
        arguments = json_object(call.arguments)
        if arguments is None:
            if name in self.schemas and self.schemas[name] is None:  # It may take free text.
                return []
            hints = (
                f"Write the arguments of {name} as one valid JSON object, with double quotes and every bracket closed.",
                f'Write "arguments": {{ and go on with the fields of {name}. They are an object, not a string.',
            )
            return [Fault("broken JSON", hints, _quote_broken(call.arguments))]
        faults = self._against_schema(name, arguments, failed)
        # Told only which arguments the named tool takes, a model learns to call that tool more.
        if any(fault.kind == "unknown argument" for fault in faults) and (meant := self._only_tool_for(arguments)):
            return [Fault("wrong tool", calling(meant), quote_name(call))]
        return sorted(faults, key=lambda fault: -len(fault.quote.rest))

    def _only_tool_for(self, arguments: Json) -> str | None:
        takers = [
            name
            for name, schema in self.schemas.items()
            if isinstance(schema, dict) and arguments.keys() <= set(schema.get("properties") or ())
        ]
        if len(takers) != 1:
            return None
        faults = self._against_schema(takers[0], arguments, False)
        return takers[0] if all(fault.kind == "missing argument" for fault in faults) else None

    def _against_schema(self, name: str, arguments: Json, failed: bool) -> list[Fault]:
        if name not in self.schemas or not (validator := self._validator(name)):
            return []
        if failed and validator.schema.get("properties") and not _MAY_ADD_PROPERTIES & validator.schema.keys():
            validator = validator.evolve(schema={"additionalProperties": False} | validator.schema)
        try:
            errors = list(validator.iter_errors(arguments))
        except (Unresolvable, re.error, RecursionError):
            return []
        return list(dict.fromkeys(_explained(name, arguments, error, validator.schema) for error in errors))


def _without_patterns(schema: Any) -> Any:
    """Shown a regular expression, a small model writes it as the value."""
    if isinstance(schema, dict):
        return {key: _without_patterns(value) for key, value in schema.items() if "pattern" not in key}
    return list(map(_without_patterns, schema)) if isinstance(schema, list) else schema


def _explained(tool: str, arguments: Json, error: ValidationError, schema: Json) -> Fault:
    # Pydantic writes an optional value as a choice between it and null.
    choices = [inner for inner in error.context or [] if inner.validator_value != "null"]
    if len({tuple(inner.relative_schema_path)[:1] for inner in choices}) == 1:
        return _explained(tool, arguments, choices[0], schema)
    path, rule = list(error.absolute_path), error.validator
    own: Any = error.schema if isinstance(error.schema, dict) else {"not": {}}
    given: Any = error.instance
    quote = quote_value(arguments, path)
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    owner = f"{place} in {tool}" if place else tool
    if rule == "required":
        missing = [key for key in own["required"] if key not in given]
        # Told only of the missing one, a small model skips the others.
        outline = ", ".join(f"{_dumped(key)}: ..." for key in own["required"])
        whole = f"Give {owner} as {{{outline}}}" if place else f"Call {tool} with {{{outline}}}"
        ending = Quote(quote.span[-2:], quote.rest)  # An argument is missing where the object ends too soon.
        return Fault("missing argument", (f"{owner} requires {listed(missing, 'and')}.", whole), ending)
    if rule == "additionalProperties":
        known = own.get("properties", {})
        hints = f"{owner} takes only {listed(known, 'and')}.", f"Pass {tool} nothing but {listed(known)}."
        unknown = next(key for key in given if key not in known)
        after_key = _dumped(given[unknown]) + quote_value(arguments, [*path, unknown]).rest
        return Fault("unknown argument", hints, Quote(unknown if unknown.strip() else _dumped(unknown), after_key))

    if "enum" in own or "const" in own:
        kind, wanted = "enum", listed(own.get("enum") or [own.get("const")])
    elif rule == "type":
        kind, wanted = "type", "of type " + " or ".join(own["type"] if isinstance(own["type"], list) else [own["type"]])
    elif rule == "pattern":
        kind, wanted = "format", "written exactly as the conversation or the tool's description has it"
    elif rule in _BOUNDS:
        kind, wanted = "range", " and ".join(form.format(own[key]) for key, form in _BOUNDS.items() if key in own)
    else:
        kind, wanted = "schema", f"as in {_dumped(_without_patterns(own))[:300]}"
    is_optional = len(path) == 1 and path[0] not in schema.get("required", [])
    place, or_omit = place or "the arguments", " It is optional, so you may leave it out." * is_optional
    hints = (
        f"In the {tool} call, {place} must be {wanted}.{or_omit}",
        f'When you call {tool}, set "{place}" to {"a value " * (kind != "enum")}{wanted}.{or_omit}',
    )
    return Fault(kind, hints, quote, str(path[0]) if path else None)


@lru_cache(maxsize=64)
def _toolbox(tools: bytes) -> Toolbox:
    return Toolbox(from_json(tools) or [])


def toolbox(session: Session) -> Toolbox:
    return _toolbox(to_json(session.tools))
