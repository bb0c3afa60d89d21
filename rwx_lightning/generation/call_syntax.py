"""Read tool calls out of a model's text, in the syntax that its chat template writes them in.

The syntax is learned by rendering example calls, and looking at the text around their made-up names and values. A
call's arguments are either one JSON object, or fields between markers.
"""

import json
import re
from contextlib import suppress

from rwx_lightning.generation.example_calls import (
    ANY_NAME,
    FIRST_KEY,
    FIRST_NUMBER,
    FIRST_TEXT,
    SECOND_KEY,
    SECOND_TEXT,
    TOOL,
    Arguments,
    after,
    as_pattern,
    before,
    between,
    distinct_start,
    rendered,
)
from rwx_lightning.generation.field_syntax import FieldSyntax
from rwx_lightning.sessions.schema import Function
from rwx_lightning.sessions.values import as_text, json_at
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.template import TemplateError
from rwx_lightning.tokenizing.units import shared_end
from rwx_lightning.tool_calls.parsing import CALL_TAG, tagged_calls
from rwx_lightning.tool_calls.toolbox import Toolbox

_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")

# gpt-oss names the channel before the tool, though its template renders them the other way round.
_CHANNEL_FIRST = re.compile(r"<\|channel\|>\w+( to=[\w.-]+)\s*(?:<\|constrain\|>)?(?:json)?(?=<\|message\|>)")

# Llama may begin a call with its type.
_TYPE_FIRST = re.compile(r'\A(\s*(?:<\|python_tag\|>)?)\{"type": ?"function", ?(?="name")')


class CallSyntax:
    """A reader of the tool calls that one chat template writes."""

    def __init__(self, renderer: Renderer) -> None:
        """Raises `TemplateError` if the template's own example call cannot be read back."""
        arguments = {FIRST_KEY: FIRST_TEXT, SECOND_KEY: SECOND_TEXT}
        example = rendered(renderer, arguments)
        if TOOL not in example or SECOND_TEXT not in example:
            raise TemplateError("it does not show tool calls")
        self._takes_parallel_calls = _takes_parallel_calls(renderer)
        any_lead = "|".join(map(as_pattern, _leads(renderer, self._takes_parallel_calls)))
        self._start = re.compile(f"(?:{any_lead})(?P<tool>{ANY_NAME})")
        first_lead = before(example, TOOL).lstrip()
        self._first_lead = re.compile(as_pattern(first_lead))
        # The tag that opens a call, such as `<tool_call>`. Llama's calls are bare JSON, and have none.
        tag = _TAG.match(first_lead)
        self._tag = tag[0] if tag else None

        self._fields: FieldSyntax | None = None
        if json_start := re.search(rf'\{{\s*"{FIRST_KEY}"\s*:', example):
            before_arguments = example[: json_start.start()]
            after_arguments = after(after(example, SECOND_TEXT), "}")
            self._closing = re.compile(as_pattern(_through_first_tag(after_arguments)))
        else:
            before_arguments = before(example, FIRST_KEY)
            self._fields = FieldSyntax(renderer)
        opening = after(before_arguments, TOOL)
        self._opening = re.compile(as_pattern(opening))  # Between the tool's name and its arguments.

        empty_call = after(rendered(renderer, {}), TOOL)
        self._no_arguments = re.compile(as_pattern(distinct_start(empty_call, unlike=opening)))

        if self.calls(example, Toolbox([])) != [Function(name=TOOL, arguments=json.dumps(arguments))]:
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
        return before(text, CALL_TAG)

    def _arguments(self, text: str, position: int, tool: str, tools: Toolbox) -> Arguments | None:
        """The arguments of the call whose tool's name ends at `position`."""
        opening = self._opening.match(text, position)
        if self._fields is None:
            return self._json_arguments(text, opening.end()) if opening else None
        if opening:
            arguments = self._fields.read(text, opening.end(), tool, tools)
            if arguments is not None:
                return arguments
        if ending := self._no_arguments.match(text, position):
            return Arguments("{}", ending.end())
        return None

    def _json_arguments(self, text: str, position: int) -> Arguments | None:
        with suppress(ValueError):
            values, stop = json_at(text, position)
            return Arguments(json.dumps(values, ensure_ascii=False), stop)
        closing = self._closing.search(text, position)
        if closing is None:
            return None
        return Arguments(text[position : closing.start()], closing.end())


def _takes_parallel_calls(renderer: Renderer) -> bool:
    try:
        rendered(renderer, {}, {})
    except TemplateError:
        return False
    return True


def _leads(renderer: Renderer, takes_parallel_calls: bool) -> list[str]:
    """The texts that may come before a tool's name. A turn's first call may be led otherwise than its later ones."""
    arguments = {FIRST_KEY: FIRST_NUMBER}
    first_lead = before(rendered(renderer, arguments), TOOL).lstrip()
    if not takes_parallel_calls:
        return [first_lead]
    two_calls = rendered(renderer, arguments, arguments)
    later_lead = between(two_calls, str(FIRST_NUMBER), TOOL)
    if common_lead := shared_end(first_lead, later_lead).lstrip():
        return [common_lead]
    if later_lead:
        return [first_lead, later_lead]
    return [first_lead]


def _through_first_tag(text: str) -> str:
    """All of a text that has no tag."""
    tag = _TAG.search(text)
    return text[: tag.end()] if tag else text


def _in_template_order(text: str) -> str:
    text = _CHANNEL_FIRST.sub(r"\1<|channel|>commentary json", text)
    return _TYPE_FIRST.sub(r"\1{", text)


def _loosely_written_calls(text: str) -> list[Function] | None:
    """Servers also take JSON with its keys in another order, or with no arguments."""
    written = tagged_calls(text)
    if written is None:
        return None
    return [Function(name=call["name"], arguments=as_text(call["arguments"] or {})) for call in written.calls]
