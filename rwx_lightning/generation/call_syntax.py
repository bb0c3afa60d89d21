"""Read tool calls out of a model's text, in the syntax that its chat template writes them in.

The syntax is learned by rendering example calls. Arguments are either one JSON object, or keys and values between
markers, as in `<parameter=days>6</parameter>`.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from rwx_lightning.sessions.schema import Function, Json
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.template import (
    EXAMPLE_REQUEST,
    TemplateError,
    example_call,
    example_turn,
    shared_end,
    shared_start,
    units,
)
from rwx_lightning.tool_calls.toolbox import Toolbox

_NAME = r"[\w.-]+"
_CALL_ID = "Zid000000"


class _Markers(NamedTuple):
    """Patterns for what stands around a value of one kind."""

    assignment: str  # Between the key and the value.
    separator: str  # From there to the next key.
    end: str  # Or to the end of the call.


def _pattern(text: str) -> str:
    """For a template's own text. Models are loose with white space, and make up a call's id."""
    parts = [r"\s*" if unit.isspace() else re.escape(unit) for unit in units(re.sub(r"\s+", " ", text))]
    return "".join(parts).replace(_CALL_ID, _NAME).replace("Zname", _NAME)


def _between(text: str, first: str, second: str) -> str:
    return text.partition(first)[2].partition(second)[0]


def _first_mark(text: str, after: str = "") -> str:
    """`text` through its first unit that is neither white space nor part of a start shared with `after`."""
    shared = shared_start(text, after)
    rest = text[len(shared) :]
    mark = next((unit for unit in units(rest) if not unit.isspace()), "")
    return shared + rest[: rest.find(mark) + len(mark)]


class CallSyntax:
    def __init__(self, renderer: Renderer) -> None:
        """Raises `TemplateError` if it cannot read back what the template writes."""
        self._renderer = renderer
        arguments = {"Za": "Zone", "Zb": "Ztwo"}
        example = self._written(arguments)
        self._start = re.compile(f"(?:{'|'.join(map(_pattern, self._leads()))})({_NAME})")

        as_json = re.search(r'\{\s*"Za"\s*:', example)
        opening = example[: as_json.start()] if as_json else example.partition("Za")[0]
        self._opening = re.compile(_pattern(opening.partition("Zname")[2]))
        self._markers = [] if as_json else [self._markers_of("Zone", "Ztwo"), self._markers_of(1111, 2222)]
        self._quote = shared_end(example.partition("Zone")[0], units(example.partition("Zone")[2])[0])
        bare = self._written({}).partition("Zname")[2]
        self._no_arguments = re.compile(_pattern(_first_mark(bare, after=opening.partition("Zname")[2])))
        if self.calls(example, Toolbox([])) != [Function(name="Zname", arguments=json.dumps(arguments))]:
            raise TemplateError("its tool calls cannot be read back")

    def _written(self, *calls: Json) -> str:
        template = self._renderer.template
        turn = example_turn(*(example_call(template.arguments(json.dumps(call)), "Zname") for call in calls))
        for call in turn["tool_calls"]:
            call["id"] = _CALL_ID
        return self._renderer.turn([EXAMPLE_REQUEST, turn], None, 1, False).target

    def _leads(self) -> list[str]:
        """What comes before a call's name."""
        call = {"Za": 1111}
        of_first = self._written(call).partition("Zname")[0].lstrip()
        try:
            of_later = _between(self._written(call, call), "1111", "Zname")
        except TemplateError:  # It allows one call a turn.
            return [of_first]
        if of_both := shared_end(of_first, of_later).lstrip():
            return [of_both]
        return [of_first, of_later] if of_later else [of_first]

    def _markers_of(self, first: Any, second: Any) -> _Markers:
        example = self._written({"Za": first, "Zb": second})
        separator = _between(example, str(first), "Zb")
        end = _first_mark(example.partition(str(second))[2], after=separator)
        return _Markers(*map(_pattern, (_between(example, "Za", str(first)), separator, end)))

    def calls(self, text: str, tools: Toolbox) -> list[Function] | None:
        """None if a call is begun, but is broken or not finished."""
        calls, position = [], 0
        while start := self._start.search(text, position):
            name, read = start[1], None
            if opening := self._opening.match(text, start.end()):
                read = self._fields(text, opening.end(), name, tools) if self._markers else _json(text, opening.end())
            if read is None and self._markers and (bare := self._no_arguments.match(text, start.end())):
                read = {}, bare.end()
            if read is None:
                return None
            arguments, position = read
            calls.append(Function(name=name, arguments=json.dumps(arguments, ensure_ascii=False)))
        return calls

    def _fields(self, text: str, position: int, tool: str, tools: Toolbox) -> tuple[Json, int] | None:
        of_text, of_others = self._markers
        next_key = f"(?={_NAME}(?:{of_text.assignment}|{of_others.assignment}))"
        arguments = {}
        while True:
            for markers in self._markers:
                field = f"({_NAME}){markers.assignment}(.*?)(?:{markers.separator}{next_key}|({markers.end}))"
                if match := re.compile(field, re.DOTALL).match(text, position):
                    break
            else:
                return None
            key, value, end = match.groups()
            if of_text == of_others:  # Only the schema can tell 6 from "6".
                is_text = tools.argument_schema(tool, key).get("type") == "string"
            else:
                is_text = markers is of_text
            if not is_text and len(self._quote) > 1:  # Gemma has a marker for it, inside lists too.
                value = value.replace(self._quote, '"')
            arguments[key] = value if is_text else _literal(value)
            if end is not None:
                return arguments, match.start(3)
            position = match.end()


def _json(text: str, position: int) -> tuple[Any, int] | None:
    try:
        return json.JSONDecoder().raw_decode(text, position)
    except (ValueError, RecursionError):
        return None


def _literal(text: str) -> Any:
    """Templates write a value as JSON or as Python does. Any other text is a string."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(parse(text)))
    return text
