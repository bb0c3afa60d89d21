"""Read tool calls out of a model's text, in the syntax that its chat template writes them in.

The syntax is learned by rendering example calls, and looking at the text around their made-up names and values. A
call's arguments are either one JSON object, or fields between markers, as in `<parameter=days>6</parameter>`.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from rwx_lightning.sessions.schema import Function, Json
from rwx_lightning.sessions.values import as_list, as_text, decoded, json_at
from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST, example_call, example_turn
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.template import TemplateError
from rwx_lightning.tokenizing.units import shared_end, shared_start, units
from rwx_lightning.tool_calls.parsing import CALL_TAG, tagged_calls
from rwx_lightning.tool_calls.toolbox import Toolbox

_ANY_NAME = r"[\w.-]+"

# The parts of the example calls. No template has these in its own text, so each can be found again once rendered.
_TOOL = "Zname"
_CALL_ID = "Zid000000"
_FIRST_KEY = "Za"
_SECOND_KEY = "Zb"
_FIRST_TEXT = "Zone"
_SECOND_TEXT = "Ztwo"
_FIRST_NUMBER = 1111
_SECOND_NUMBER = 2222


# gpt-oss names the channel before the tool, though its template renders them the other way round.
_CHANNEL_FIRST = re.compile(r"<\|channel\|>\w+( to=[\w.-]+)\s*(?:<\|constrain\|>)?(?:json)?(?=<\|message\|>)")

# Llama may begin a call with its type.
_TYPE_FIRST = re.compile(r'\A(\s*(?:<\|python_tag\|>)?)\{"type": ?"function", ?(?="name")')


class _Arguments(NamedTuple):
    """A call's arguments, as read from a text."""

    text: str  # JSON, unless the model wrote broken JSON.
    stop: int  # Where they end in the text.


class _Markers(NamedTuple):
    """Patterns for what a template writes around a field's value."""

    assignment: str  # Between the key and the value.
    separator: str  # Between the value and the next key.
    end: str  # After the call's last value.


class CallSyntax:
    """A reader of the tool calls that one chat template writes."""

    def __init__(self, renderer: Renderer) -> None:
        """Raises `TemplateError` if the template's own example call cannot be read back."""
        arguments = {_FIRST_KEY: _FIRST_TEXT, _SECOND_KEY: _SECOND_TEXT}
        example = _rendered(renderer, arguments)
        self._takes_parallel_calls = _takes_parallel_calls(renderer)
        any_lead = "|".join(map(_pattern, _leads(renderer, self._takes_parallel_calls)))
        self._start = re.compile(f"(?:{any_lead})(?P<tool>{_ANY_NAME})")
        first_lead = _before(example, _TOOL).lstrip()
        self._first_lead = re.compile(_pattern(first_lead))
        # The tag that opens a call, such as `<tool_call>`. Llama's calls are bare JSON, and have none.
        self._tag = next((unit for unit in units(first_lead)[:1] if unit.startswith(("<", "[")) and unit[1:]), None)

        self._fields: _FieldSyntax | None = None
        if json_start := re.search(rf'\{{\s*"{_FIRST_KEY}"\s*:', example):
            before_arguments = example[: json_start.start()]
            self._closing = re.compile(_pattern(_through_first_tag(_after(example, _SECOND_TEXT).partition("}")[2])))
        else:
            before_arguments = _before(example, _FIRST_KEY)
            self._fields = _FieldSyntax(renderer)
        opening = _after(before_arguments, _TOOL)
        self._opening = re.compile(_pattern(opening))  # Between the tool's name and its arguments.

        empty_call = _after(_rendered(renderer, {}), _TOOL)
        self._no_arguments = re.compile(_pattern(_distinct_start(empty_call, unlike=opening)))

        if self.calls(example, Toolbox([])) != [Function(name=_TOOL, arguments=json.dumps(arguments))]:
            raise TemplateError("its tool calls cannot be read back")

    def calls(self, text: str, tools: Toolbox) -> list[Function] | None:
        """The calls in a turn's text, or None if one is begun but cannot be read.

        A finished call with broken JSON keeps its arguments as they were written, since that is a mistake to correct.
        """
        calls = self._calls_as_rendered(_in_template_order(text), tools)
        if calls is None and self._tag == CALL_TAG and self._fields is None:
            return _loosely_written_calls(text)
        if calls and len(calls) > 1 and not self._takes_parallel_calls:  # The session could not be rendered again.
            return None
        return calls

    def _calls_as_rendered(self, text: str, tools: Toolbox) -> list[Function] | None:
        calls: list[Function] = []
        position = 0
        while start := self._start.search(text, position):
            arguments = self._arguments(text, start.end(), start["tool"], tools)
            if arguments is None:
                # Without the tag or the arguments' opening, it is only some JSON with a name.
                is_begun = self._opening.match(text, start.end()) or (self._tag and self._tag in text)
                return None if is_begun else calls
            calls.append(Function(name=start["tool"], arguments=arguments.text))
            position = arguments.stop
        if self._tag and self._tag in text[position:]:
            return None
        return calls

    def before_calls(self, text: str) -> str:
        """What a turn says before its first call."""
        text = _in_template_order(text)
        first_call = self._first_lead.search(text) or self._start.search(text)
        if first_call:
            return text[: first_call.start()]
        return _before(text, CALL_TAG)

    def _arguments(self, text: str, position: int, tool: str, tools: Toolbox) -> _Arguments | None:
        """The arguments of the call whose tool's name ends at `position`."""
        opening = self._opening.match(text, position)
        if self._fields is None:
            return self._json_arguments(text, opening.end()) if opening else None
        if opening:
            arguments = self._fields.read(text, opening.end(), tool, tools)
            if arguments is not None:
                return arguments
        if ending := self._no_arguments.match(text, position):
            return _Arguments("{}", ending.end())
        return None

    def _json_arguments(self, text: str, position: int) -> _Arguments | None:
        with suppress(ValueError):
            values, stop = json_at(text, position)
            return _Arguments(as_text(decoded(values)), stop)
        closing = self._closing.search(text, position)
        if closing is None:
            return None
        return _Arguments(text[position : closing.start()], closing.end())


class _FieldSyntax:
    """A reader of arguments that are written as fields. A template may mark text otherwise than other values."""

    def __init__(self, renderer: Renderer) -> None:
        around_text = _markers(renderer, _FIRST_TEXT, _SECOND_TEXT)
        around_others = _markers(renderer, _FIRST_NUMBER, _SECOND_NUMBER)
        self._marks_text = around_text != around_others
        next_key = f"(?={_ANY_NAME}(?:{around_text.assignment}|{around_others.assignment}))"
        self._text_field = _field_pattern(around_text, next_key)
        self._other_field = _field_pattern(around_others, next_key)

        # The quotation mark is what stands both before and after a text.
        example = _rendered(renderer, {_FIRST_KEY: _FIRST_TEXT, _SECOND_KEY: _SECOND_TEXT})
        unit_after_text = units(_after(example, _FIRST_TEXT))[0]
        self._quote = shared_end(_before(example, _FIRST_TEXT), unit_after_text)

    def read(self, text: str, position: int, tool: str, tools: Toolbox) -> _Arguments | None:
        """The fields from `position` to the end of the call."""
        values = {}
        while True:
            field = self._text_field.match(text, position) or self._other_field.match(text, position)
            if field is None:
                return None
            values[field["key"]] = self._value(field, tool, tools)
            if field["end"] is not None:
                return _Arguments(json.dumps(values, ensure_ascii=False), field.start("end"))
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


def _rendered(renderer: Renderer, *arguments_of_calls: Json) -> str:
    """The template's text for a turn that makes one example call with each set of arguments."""
    calls = []
    for arguments in arguments_of_calls:
        call = example_call(renderer.template.arguments(json.dumps(arguments)), _TOOL)
        call["id"] = _CALL_ID
        calls.append(call)
    return renderer.turn([EXAMPLE_REQUEST, example_turn(*calls)], None, 1, False).target


def _takes_parallel_calls(renderer: Renderer) -> bool:
    try:
        _rendered(renderer, {}, {})
    except TemplateError:
        return False
    return True


def _leads(renderer: Renderer, takes_parallel_calls: bool) -> list[str]:
    """The texts that may come before a tool's name. A turn's first call may be led otherwise than its later ones."""
    arguments = {_FIRST_KEY: _FIRST_NUMBER}
    first_lead = _before(_rendered(renderer, arguments), _TOOL).lstrip()
    if not takes_parallel_calls:
        return [first_lead]
    two_calls = _rendered(renderer, arguments, arguments)
    later_lead = _between(two_calls, str(_FIRST_NUMBER), _TOOL)
    if common_lead := shared_end(first_lead, later_lead).lstrip():
        return [common_lead]
    if later_lead:
        return [first_lead, later_lead]
    return [first_lead]


def _markers(renderer: Renderer, first_value: Any, second_value: Any) -> _Markers:
    """The markers around values of the same type as these two."""
    example = _rendered(renderer, {_FIRST_KEY: first_value, _SECOND_KEY: second_value})
    assignment = _between(example, _FIRST_KEY, str(first_value))
    separator = _between(example, str(first_value), _SECOND_KEY)
    end = _distinct_start(_after(example, str(second_value)), unlike=separator)
    return _Markers(_pattern(assignment), _pattern(separator), _pattern(end))


def _field_pattern(markers: _Markers, next_key: str) -> re.Pattern[str]:
    """A key and its value, followed by another field or by the end of the call."""
    field = f"(?P<key>{_ANY_NAME}){markers.assignment}(?P<value>.*?)"
    return re.compile(f"{field}(?:{markers.separator}{next_key}|(?P<end>{markers.end}))", re.DOTALL)


def _pattern(text: str) -> str:
    """A regular expression for a template's own text. It allows any white space, any tool and any call id."""
    parts = []
    for unit in units(re.sub(r"\s+", " ", text)):
        if unit.isspace():
            parts.append(r"\s*")
        else:
            parts.append(re.escape(unit))
    return "".join(parts).replace(_CALL_ID, _ANY_NAME).replace(_TOOL, _ANY_NAME)


def _distinct_start(text: str, unlike: str) -> str:
    """As much of `text` as tells it from `unlike`: the start that they share, and the next visible unit."""
    shared = shared_start(text, unlike)
    rest = text[len(shared) :]
    for unit in units(rest):
        if not unit.isspace():
            return shared + _before(rest, unit) + unit
    return shared


def _before(text: str, part: str) -> str:
    return text.partition(part)[0]


def _after(text: str, part: str) -> str:
    return text.partition(part)[2]


def _between(text: str, first: str, second: str) -> str:
    return _before(_after(text, first), second)


def _through_first_tag(text: str) -> str:
    """All of a text that has no tag."""
    tag = re.search(r"<[^<>\s]+>", text)
    return text[: tag.end()] if tag else text


def _in_template_order(text: str) -> str:
    text = _CHANNEL_FIRST.sub(r"\1<|channel|>commentary json", text)
    return _TYPE_FIRST.sub(r"\1{", text)


def _loosely_written_calls(text: str) -> list[Function] | None:
    """Servers also take JSON with its keys in another order, or with no arguments."""
    written = tagged_calls(text)
    if written is None:
        return None
    return [Function(name=call["name"], arguments=as_text(decoded(call["arguments"] or {}))) for call in written.calls]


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
