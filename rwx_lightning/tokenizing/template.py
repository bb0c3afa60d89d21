"""Run a model's chat template on a session's messages, as a server would."""

import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from transformers import PreTrainedTokenizerBase

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.sessions.schema import Message, ToolCall
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tokenizing.encoder import MARK
from rwx_lightning.tokenizing.examples import (
    EXAMPLE_REQUEST,
    SHORT_ID,
    ChatMessage,
    example_call,
    example_result,
    example_turn,
)
from rwx_lightning.tokenizing.units import shared_end, shared_start

Tools = list[dict[str, Any]] | None

_PLACEHOLDER_KEY = f"{MARK}key"


class TemplateError(InputError):
    """The chat template cannot render a session, or not in a way that can be trained on."""


class ChatTemplate:
    """A template with its variables set. What it expects is found by trying it on small examples."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, source: str, variables: dict[str, Any]) -> None:
        reserved = {"messages", "conversations", *inspect.signature(tokenizer.apply_chat_template).parameters}
        clashes = sorted(reserved & set(variables))
        if clashes:
            raise TemplateError(f"template_kwargs may not set {clashes[0]!r}")
        self._tokenizer = tokenizer
        self._source = source
        self._variables = variables

    def render(self, messages: list[ChatMessage], tools: Tools = None, *, prompt: bool = False) -> str:
        """With `prompt`, the text ends in the generation prompt."""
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
        if _PLACEHOLDER_KEY in text and self._placeholder:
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
        if message.tool_calls:
            shown["tool_calls"] = [self._chat_call(call, escape) for call in message.tool_calls]
        return shown

    def _chat_call(self, call: ToolCall, escape: Callable[[Any], Any]) -> ChatMessage:
        function = {"name": escape(call.function.name), "arguments": self.arguments(call.function.arguments, escape)}
        return {"id": escape(self._call_id(call.id)), "type": "function", "function": function}

    def _call_id(self, logged: str) -> str:
        """A digest keeps a call and its result paired where the template refuses another provider's id."""
        if len(logged) == SHORT_ID or not self._wants_short_ids:
            return logged
        return hashlib.sha256(logged.encode()).hexdigest()[:SHORT_ID]

    def arguments(self, text: str, escape: Callable[[Any], Any] = lambda value: value) -> Any:
        """A call's arguments in the form that this template takes.

        Broken JSON cannot be given to a template that takes an object. It travels in a placeholder object, in
        hexadecimal, and `render` puts the text back as the model wrote it.
        """
        if self._takes_text:
            return escape(text)
        parsed = json_object(text)
        if parsed is not None:
            return escape(parsed)
        if self._placeholder is None:
            raise TemplateError("it has no way to show a call's arguments that are not a JSON object")
        return {_PLACEHOLDER_KEY: MARK + escape(text).encode().hex()}

    def _render_call(self, arguments: Any, **fields: str) -> str:
        """An example call with its result, or an empty text if the template refuses it."""
        call = example_call(arguments) | fields
        try:
            return self.render([EXAMPLE_REQUEST, example_turn(call), example_result(call, "Zresult")])
        except TemplateError:
            return ""

    @cached_property
    def _wants_short_ids(self) -> bool:
        arguments = self.arguments("{}")
        takes_short_id = bool(self._render_call(arguments))
        return takes_short_id and not self._render_call(arguments, id="call_with_a_long_id")

    @cached_property
    def _takes_text(self) -> bool:
        """Whether arguments must be given as JSON text, because an object is lost or printed as Python prints it."""
        as_object = self._render_call({"key": "Zvalue"})
        takes_object = "Zvalue" in as_object and "{'key': 'Zvalue'}" not in as_object
        if takes_object:
            return False
        return '{"key": "Zvalue"}' in self._render_call('{"key": "Zvalue"}')

    @cached_property
    def _placeholder(self) -> re.Pattern[str] | None:
        """Matches a rendered placeholder object, and captures the text that it carries."""
        empty = self._render_call({})
        filled = self._render_call({"Zkey": "Zvalue"})
        # The object is where the two renderings differ.
        start = len(shared_start(empty, filled))
        stop = len(filled) - len(shared_end(empty[start:], filled[start:]))
        if not empty or "Zvalue" not in filled[start:stop]:
            return None
        is_in_braces = filled[start - 1] == "{" and filled.startswith("}", stop)
        if is_in_braces:
            start -= 1
            stop += 1
        pattern = re.escape(filled[start:stop])
        pattern = pattern.replace("Zkey", _PLACEHOLDER_KEY)
        pattern = pattern.replace("Zvalue", f"{MARK}([0-9a-f]*)")
        return re.compile(pattern)
