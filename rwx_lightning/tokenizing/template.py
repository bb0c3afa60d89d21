"""Run a model's chat template on a session's messages, as a server would."""

import hashlib
import inspect
import re
from collections.abc import Callable
from datetime import date
from functools import cached_property
from itertools import takewhile
from typing import Any

from transformers import PreTrainedTokenizerBase

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.sessions.schema import Message
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tokenizing.encoder import MARK

ChatMessage = dict[str, Any]  # A message as templates read it.
Tools = list[dict[str, Any]] | None

# Renderings are compared word by word and tag by tag: `<think>` and `</think>` share no prefix.
_UNIT = re.compile(r"<[^<>\s]+>|\[[/A-Z_]+\]|\w+|.", re.DOTALL)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_SHORT_ID = 9  # Mistral's templates insist on call ids of nine letters or digits.


class TemplateError(InputError):
    """The chat template cannot render a session, or not in a way that can be trained on."""


def units(text: str) -> list[str]:
    return _UNIT.findall(text)


def _shared(first: list[str], second: list[str]) -> list[str]:
    return [unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def shared_start(first: str, second: str) -> str:
    return "".join(_shared(units(first), units(second)))


def shared_end(first: str, second: str) -> str:
    return "".join(_shared(units(first)[::-1], units(second)[::-1])[::-1])


def stop_clock(source: str, today: date) -> str:
    """Replace the template's readings of the clock by their values at the start of `today`."""
    return _CLOCK.sub(lambda call: call[1] + today.strftime(call[2]) + call[1], source)


def example_call(arguments: Any, name: str = "look_up") -> ChatMessage:
    call_id = name.ljust(_SHORT_ID, "0")[:_SHORT_ID]
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def example_turn(*calls: ChatMessage) -> ChatMessage:
    return {"role": "assistant", "content": "", "tool_calls": list(calls)}


def example_result(call: ChatMessage, content: str) -> ChatMessage:
    return {"role": "tool", "content": content, "tool_call_id": call["id"], "name": call["function"]["name"]}


EXAMPLE_REQUEST: ChatMessage = {"role": "user", "content": "Zrequest"}


class ChatTemplate:
    """A template with its variables set. What it expects is found by trying it on small examples."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, source: str, variables: dict[str, Any]) -> None:
        reserved = {"messages", "conversations", *inspect.signature(tokenizer.apply_chat_template).parameters}
        if clashes := sorted(reserved & set(variables)):
            raise TemplateError(f"template_kwargs may not set {clashes[0]!r}")
        self._tokenizer, self._source, self._variables = tokenizer, source, variables

    def render(self, messages: list[ChatMessage], tools: Tools = None, *, prompt: bool = False) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages,
                tools=tools or None,
                chat_template=self._source,
                add_generation_prompt=prompt,
                tokenize=False,
                **self._variables,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateError(f"it raised {first_line(error)!r}") from None
        if f"{MARK}key" in text and self._placeholder:
            return self._placeholder.sub(lambda match: bytes.fromhex(match[1]).decode(), text)
        return text

    def chat_message(self, message: Message, escape: Callable[[Any], Any]) -> ChatMessage:
        """What the model saw of a message. Labels stay behind, so that no template can show the student a hint."""
        role = "system" if message.role == "developer" else message.role
        shown = {"role": role, "content": escape(message.content or "")}
        if message.name:
            shown["name"] = escape(message.name)
        if message.tool_call_id:
            shown["tool_call_id"] = escape(self._call_id(message.tool_call_id))
        if role == "assistant" and message.reasoning_content:
            shown["reasoning_content"] = shown["thinking"] = escape(message.reasoning_content)
        for call in message.tool_calls or []:
            function = {
                "name": escape(call.function.name),
                "arguments": self.arguments(call.function.arguments, escape),
            }
            call_id = escape(self._call_id(call.id))
            shown.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        return shown

    def _call_id(self, logged: str) -> str:
        """A digest keeps a call and its result paired where the template refuses another provider's id."""
        if len(logged) == _SHORT_ID or not self._wants_short_ids:
            return logged
        return hashlib.sha256(logged.encode()).hexdigest()[:_SHORT_ID]

    def arguments(self, text: str, escape: Callable[[Any], Any] = lambda value: value) -> Any:
        """A call's arguments in the form that this template takes."""
        if self._takes_text:
            return escape(text)
        if (parsed := json_object(text)) is not None:
            return escape(parsed)
        if self._placeholder is None:
            raise TemplateError("it has no way to show a call's arguments that are not a JSON object")
        return {f"{MARK}key": f"{MARK}{escape(text).encode().hex()}"}

    def _render_call(self, arguments: Any, **fields: str) -> str:
        call = example_call(arguments) | fields
        try:
            return self.render([EXAMPLE_REQUEST, example_turn(call), example_result(call, "Zresult")])
        except TemplateError:
            return ""

    @cached_property
    def _wants_short_ids(self) -> bool:
        arguments = self.arguments("{}")
        return bool(self._render_call(arguments)) and not self._render_call(arguments, id="call_with_a_long_id")

    @cached_property
    def _takes_text(self) -> bool:
        as_object = self._render_call({"key": "Zvalue"})
        return ("Zvalue" not in as_object or "{'key': 'Zvalue'}" in as_object) and (
            '{"key": "Zvalue"}' in self._render_call('{"key": "Zvalue"}')
        )

    @cached_property
    def _placeholder(self) -> re.Pattern[str] | None:
        """Matches the rendering of the object that stands in for broken JSON, which it carries in hexadecimal."""
        empty, filled = self._render_call({}), self._render_call({"Zkey": "Zvalue"})
        start = len(shared_start(empty, filled))
        stop = len(filled) - len(shared_end(empty[start:], filled[start:]))
        if not empty or "Zvalue" not in filled[start:stop]:
            return None
        if filled[start - 1] + filled[stop : stop + 1] == "{}":
            start, stop = start - 1, stop + 1
        pattern = re.escape(filled[start:stop]).replace("Zkey", f"{MARK}key").replace("Zvalue", f"{MARK}([0-9a-f]*)")
        return re.compile(pattern)
