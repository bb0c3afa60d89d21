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
from rwx_lightning.sessions.tool_schemas import parameters_by_name
from rwx_lightning.sessions.values import as_list, json_object
from rwx_lightning.tool_calls.dialects import standard_schema
from rwx_lightning.tool_calls.places import Place, name_of

# A schema with one of these keywords may allow arguments that its `properties` do not list.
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
_LONGEST_SCHEMA_IN_HINT = 300  # Characters.


class Quote(NamedTuple):
    """The wrong part of a call."""

    span: str
    rest: str  # The call's text after it, which tells it from a later part that reads the same.


class Fault(NamedTuple):
    """One wrong choice in a call, with the hint that would have prevented it."""

    kind: str
    hints: tuple[str, ...]  # Wordings of one hint. They never repeat the wrong value, which a small model would copy.
    quote: Quote
    argument: str | None = None  # The top-level argument whose value is wrong, if the fault is in one.


def in_text_order(faults: list[Fault]) -> list[Fault]:
    """The earlier a fault is in its call, the more text follows it."""
    return sorted(faults, key=lambda fault: len(fault.quote.rest), reverse=True)


def dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def listed(values: Iterable[Any], last: str = "or") -> str:
    """The values as a hint names them: `"low", "medium" or "high"`."""
    texts = [dumped(value) for value in values]
    if not texts:
        return "nothing"
    *others, final = texts
    if not others:
        return final
    return f"{', '.join(others)} {last} {final}"


def calling(tool: str) -> tuple[str, ...]:
    """Hints that send the teacher to another tool."""
    return f"Call {tool} now.", f'Your next call must start with {{"name": "{tool}"'


def quote_name(call: Function) -> Quote:
    if not call.name.strip():
        return Quote('""', call.arguments)
    return Quote(call.name, call.arguments)


def quote_value(arguments: Json, place: Sequence[str | int]) -> Quote:
    """Quote the value at `place`. In `{"days": 6, "pages": 7}`, that of `days` is `6`, with the rest `"pages": 7}`."""
    value: Any = arguments
    rest = ""
    for step in place:
        later_items: Any
        if isinstance(value, dict):
            keys = list(value)
            later_keys = keys[keys.index(step) + 1 :]
            later_items = {key: value[key] for key in later_keys}
        else:
            later_items = value[int(step) + 1 :]
        rest = dumped(later_items)[1:] + rest  # Their opening bracket came before the value.
        value = value[step]
    if isinstance(value, str) and value.strip():
        return Quote(value, rest)
    return Quote(dumped(value), rest)


def quote_ending(arguments: Json, place: Place) -> Quote:
    """Quote the end of an object that lacks a key. The wrong choice was to end it too soon."""
    whole_object = quote_value(arguments, place)
    return Quote(whole_object.span[-2:], whole_object.rest)


def quote_broken(text: str) -> Quote:
    """Quote arguments that are no JSON object, from the character that a parser stops at."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        last_two_characters = len(text.rstrip()) - 2  # Where the text was cut off, the parser stops after its end.
        start = min(error.pos, last_two_characters)
        return Quote(text[start:].strip(), "")
    except (ValueError, RecursionError):
        pass
    text = text.strip()  # Valid JSON that is no object went wrong at its start.
    return Quote(text[:2], text[2:])


class Toolbox:
    """A session's tools, ready to check calls against."""

    def __init__(self, tools: list[Json]) -> None:
        self.schemas = parameters_by_name(tools)
        self._validator = lru_cache(maxsize=None)(self._make_validator)

    def _make_validator(self, tool: str) -> Any:
        """None if the tool is unknown, or its schema is not valid itself."""
        if tool not in self.schemas:
            return None
        schema = standard_schema(self.schemas[tool] or {})
        if not isinstance(schema, dict):
            return None
        validator_class = validators.validator_for(schema, Draft202012Validator)
        try:
            validator_class.check_schema(schema)
        except SchemaError:
            return None
        return validator_class(schema, registry=Registry())  # An empty registry fetches no `$ref`.

    def required(self, tool: str) -> list[str]:
        validator = self._validator(tool)
        if validator is None:
            return []
        return list(validator.schema.get("required", ()))

    def argument_schema(self, tool: str, argument: str) -> Json:
        """The schema of one argument. It is empty where the tool's schema says nothing of the argument."""
        schema = self.schemas
        for key in (tool, "properties", argument):
            inner = schema.get(key)
            if not isinstance(inner, dict):
                return {}
            schema = inner
        return schema

    def faults(self, call: Function, failed: bool = False) -> list[Fault]:
        """The ways that a call breaks its tool's schema, in the order of the call's text.

        Most schemas do not forbid further arguments, so one counts as a fault only if the call `failed`.
        """
        if self.schemas and call.name not in self.schemas:
            return [_unknown_tool(call, self.schemas)]
        arguments = json_object(call.arguments)
        if arguments is None:
            may_take_free_text = call.name in self.schemas and self.schemas[call.name] is None
            if may_take_free_text:
                return []
            return [_broken_json(call)]
        faults = self._against_schema(call.name, arguments, failed)
        if any(fault.kind == "unknown argument" for fault in faults):
            # Told only which arguments the named tool takes, a model learns to call that tool more.
            meant_tool = self._only_tool_for(arguments)
            if meant_tool:
                return [Fault("wrong tool", calling(meant_tool), quote_name(call))]
        return in_text_order(faults)

    def _only_tool_for(self, arguments: Json) -> str | None:
        """The one tool that has all of these arguments, if it also accepts their values."""
        candidates = [
            name
            for name, schema in self.schemas.items()
            if isinstance(schema, dict) and arguments.keys() <= set(schema.get("properties") or ())
        ]
        if len(candidates) != 1:
            return None
        (tool,) = candidates
        faults = self._against_schema(tool, arguments, failed=False)
        if all(fault.kind == "missing argument" for fault in faults):
            return tool
        return None

    def _against_schema(self, tool: str, arguments: Json, failed: bool) -> list[Fault]:
        validator = self._validator(tool)
        if validator is None:
            return []
        if failed and _lists_every_argument(validator.schema):
            validator = validator.evolve(schema={"additionalProperties": False} | validator.schema)
        try:
            errors = list(validator.iter_errors(arguments))
        except (Unresolvable, re.error, RecursionError):
            return []
        faults = [_explained(tool, arguments, error, validator.schema) for error in errors]
        return list(dict.fromkeys(faults))  # Several errors can come to the same fault.


def _lists_every_argument(schema: Json) -> bool:
    return bool(schema.get("properties")) and _MAY_ADD_PROPERTIES.isdisjoint(schema)


def _unknown_tool(call: Function, names: Iterable[str]) -> Fault:
    tools = listed(names)
    hints = f"Call only a tool that exists: {tools}.", f"The tools are {tools}."
    return Fault("unknown tool", hints, quote_name(call))


def _broken_json(call: Function) -> Fault:
    hints = (
        f"Write the arguments of {call.name} as one valid JSON object, with double quotes and every bracket closed.",
        f'Write "arguments": {{ and go on with the fields of {call.name}. They are an object, not a string.',
    )
    return Fault("broken JSON", hints, quote_broken(call.arguments))


class _Violation(NamedTuple):
    """A value in a call's arguments that breaks one rule of its schema."""

    tool: str
    arguments: Json
    place: Place
    value: Any
    schema: Json  # That of the value, not of the whole call.
    rule: Any  # The keyword that it breaks, such as "type".

    def object_name(self) -> str:
        """What a hint calls the value when it is an object that lacks a key, or has one too many."""
        if name_of(self.place):
            return f"{name_of(self.place)} in {self.tool}"
        return self.tool


def _explained(tool: str, arguments: Json, error: ValidationError, tool_schema: Json) -> Fault:
    # Pydantic writes an optional value as a choice between it and null. The error to explain is the value's.
    inner_errors = [inner for inner in error.context or [] if inner.validator_value != "null"]
    choices = {tuple(inner.relative_schema_path)[:1] for inner in inner_errors}
    if len(choices) == 1:
        return _explained(tool, arguments, inner_errors[0], tool_schema)

    schema = error.schema if isinstance(error.schema, dict) else {"not": {}}  # The schema `false` allows nothing.
    violation = _Violation(tool, arguments, tuple(error.absolute_path), error.instance, schema, error.validator)
    if violation.rule == "required":
        return _missing_argument(violation)
    if violation.rule == "additionalProperties":
        return _unknown_argument(violation)
    return _wrong_value(violation, tool_schema)


def _missing_argument(violation: _Violation) -> Fault:
    required = violation.schema["required"]
    missing = [key for key in required if key not in violation.value]
    naming_the_missing = f"{violation.object_name()} requires {listed(missing, 'and')}."

    # Told only of the missing one, a small model skips the others.
    outline = ", ".join(f"{dumped(key)}: ..." for key in required)
    if name_of(violation.place):
        naming_all = f"Give {violation.object_name()} as {{{outline}}}"
    else:
        naming_all = f"Call {violation.tool} with {{{outline}}}"

    ending = quote_ending(violation.arguments, violation.place)
    return Fault("missing argument", (naming_the_missing, naming_all), ending)


def _unknown_argument(violation: _Violation) -> Fault:
    known = violation.schema.get("properties", {})
    hints = (
        f"{violation.object_name()} takes only {listed(known, 'and')}.",
        f"Pass {violation.tool} nothing but {listed(known)}.",
    )
    key = next(key for key in violation.value if key not in known)
    span = key if key.strip() else dumped(key)
    after_value = quote_value(violation.arguments, (*violation.place, key)).rest
    return Fault("unknown argument", hints, Quote(span, dumped(violation.value[key]) + after_value))


def _wrong_value(violation: _Violation, tool_schema: Json) -> Fault:
    kind, wanted = _requirement(violation.schema, violation.rule)
    wanted_value = wanted if kind == "enum" else f"a value {wanted}"
    name = name_of(violation.place) or "the arguments"
    argument = str(violation.place[0]) if violation.place else None

    or_omit = ""
    if len(violation.place) == 1 and argument not in tool_schema.get("required", []):
        or_omit = " It is optional, so you may leave it out."
    hints = (
        f"In the {violation.tool} call, {name} must be {wanted}.{or_omit}",
        f'When you call {violation.tool}, set "{name}" to {wanted_value}.{or_omit}',
    )
    return Fault(kind, hints, quote_value(violation.arguments, violation.place), argument)


def _requirement(schema: Json, broken_rule: Any) -> tuple[str, str]:
    """The kind of the fault, and the words that complete "the value must be ..."."""
    if "enum" in schema or "const" in schema:
        return "enum", listed(schema.get("enum") or [schema.get("const")])
    if broken_rule == "type":
        return "type", "of type " + " or ".join(as_list(schema["type"]))
    if broken_rule == "pattern":
        return "format", "written exactly as the conversation or the tool's description has it"
    if broken_rule in _BOUNDS:
        bounds = [wording.format(schema[rule]) for rule, wording in _BOUNDS.items() if rule in schema]
        return "range", " and ".join(bounds)
    schema_text = dumped(_without_patterns(schema))
    return "schema", f"as in {schema_text[:_LONGEST_SCHEMA_IN_HINT]}"


def _without_patterns(schema: Any) -> Any:
    """Shown a regular expression, a small model writes it as the value."""
    if isinstance(schema, dict):
        return {key: _without_patterns(value) for key, value in schema.items() if "pattern" not in key}
    if isinstance(schema, list):
        return [_without_patterns(item) for item in schema]
    return schema


@lru_cache(maxsize=64)
def _toolbox(tools_json: bytes) -> Toolbox:
    return Toolbox(from_json(tools_json) or [])


def toolbox(session: Session) -> Toolbox:
    """Sessions with the same tools share one toolbox, since its validators are slow to build."""
    return _toolbox(to_json(session.tools))
