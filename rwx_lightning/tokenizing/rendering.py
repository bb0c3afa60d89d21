"""A turn as text: the context that the model was served, and what it generated, through its stop token."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from rwx_lightning.tokenizing.arranging import Arranger
from rwx_lightning.tokenizing.template import (
    EXAMPLE_REQUEST,
    ChatMessage,
    ChatTemplate,
    TemplateError,
    Tools,
    example_call,
    example_result,
    example_turn,
    shared_end,
    shared_start,
    units,
)

_EMPTY_THINKING = re.compile(r"\s*(<[\w:]*think>)?\s*</[\w:]*think>\n*")
_ANSWER: ChatMessage = {"role": "assistant", "content": "Zanswer"}


class TurnText(NamedTuple):
    context: str  # The earlier messages and the generation prompt.
    opening: str  # After the prompt but not a target: an empty think block, or reasoning that is not trained.
    target: str


def without_reasoning(message: ChatMessage) -> ChatMessage:
    return {key: value for key, value in message.items() if key not in ("reasoning_content", "thinking")}


def _split_empty_thinking(generated: str) -> tuple[str, str]:
    end = match.end() if (match := _EMPTY_THINKING.match(generated)) else 0
    return generated[:end], generated[end:]


def _through_first_marker(text: str) -> str:
    marker = next((unit for unit in units(text) if not unit.isspace()), "")
    if len(marker) < 3 or marker[0] not in "<[":
        raise TemplateError("it puts no marker after an assistant turn, so the model could not learn to stop")
    return text[: text.index(marker) + len(marker)]


class Renderer:
    def __init__(self, template: ChatTemplate, control_tokens: list[str]) -> None:
        self.template = template
        self.arranger = Arranger(template)
        self._control_tokens = control_tokens

    def turns(self, messages: list[ChatMessage], tools: Tools, wanted: Mapping[int, bool]) -> Iterator[TurnText]:
        """Render the turns at the keys of `wanted`, in order. A value says whether the reasoning is a target."""
        whole, starts = self._render_once(messages[: max(wanted) + 1], tools) if self._header else ("", {})
        # The examples cannot foresee all that a template reacts to, so one turn of each session is checked too.
        sample = list(wanted)[(len(wanted) - 1) // 2]
        if starts and self._cut_out(whole, starts[sample]) != self.turn(messages, tools, sample, True):
            starts = {}
        for index, with_reasoning in wanted.items():
            if starts and (with_reasoning or "reasoning_content" not in messages[index]):
                yield self._cut_out(whole, starts[index])
            else:
                yield self.turn(messages, tools, index, with_reasoning)

    def turn(self, messages: list[ChatMessage], tools: Tools, index: int, with_reasoning: bool) -> TurnText:
        """Render one turn from its own history. This is the definition; `turns` is a short cut to it."""
        history, message = messages[:index], messages[index]
        context = self.template.render(history, tools, prompt=True)
        reasoning, thoughtful = message.get("reasoning_content", ""), ""
        if reasoning:
            thoughtful, follows_prompt = self._generated(history, message, tools, context)
            if not (follows_prompt and reasoning.strip() in thoughtful):
                thoughtful = ""
            elif with_reasoning:
                return TurnText(context, "", thoughtful)
        bare, _ = self._generated(history, without_reasoning(message), tools, context)
        opening, action = _split_empty_thinking(bare)
        if thoughtful:
            action = shared_end(thoughtful, action)
            return TurnText(context, thoughtful.removesuffix(action), action)
        if not opening and context.rstrip().endswith("<think>"):  # The prompt opens a block that history leaves out.
            opening = f"{reasoning}\n</think>\n\n"
            if reasoning and with_reasoning:
                return TurnText(context, "", opening + action)
        return TurnText(context, opening, action)

    def _generated(
        self, history: list[ChatMessage], message: ChatMessage, tools: Tools, context: str
    ) -> tuple[str, bool]:
        """The message's own text through its stop token, and whether it continues the whole generation prompt."""
        text = self.template.render([*history, message], tools)
        if text.startswith(context):
            return self._through_stop(text[len(context) :], message), True
        before = self.template.render(history, tools)
        start = len(before) if context.startswith(before) else len(shared_start(before, context))
        if text.startswith(context[:start]):  # They part inside the generation prompt.
            start += len(shared_start(context[start:], text[start:]))
            return self._through_stop(text[start:], message), False
        if history == [EXAMPLE_REQUEST]:
            raise TemplateError("its rendering of a turn does not continue its rendering of the request")
        # Adding the turn rewrote the history, so read the turn's text after a history with nothing to rewrite.
        context = self.template.render([EXAMPLE_REQUEST], tools, prompt=True)
        return self._generated([EXAMPLE_REQUEST], message, tools, context)

    def _through_stop(self, text: str, message: ChatMessage) -> str:
        stop, trailer = self._ending
        if stop:
            return text.removesuffix(trailer).rstrip()
        return text + (self._yield_to_tool if message.get("tool_calls") else self._yield_to_user)

    @cached_property
    def _ending(self) -> tuple[str, str]:
        """What follows an answer: the part through the stop token, if there is one, and the rest."""
        _, shown, ending = self.template.render([EXAMPLE_REQUEST, _ANSWER]).rpartition("Zanswer")
        if not shown:
            raise TemplateError("it drops the assistant's answers")
        if not ending.strip():
            return "", ending
        stop = _through_first_marker(ending)
        # Further markers belong to the turn if they stay once the conversation goes on, and are not a new prompt.
        if not self.template.render([EXAMPLE_REQUEST], prompt=True).endswith(ending):
            later = self.template.render([EXAMPLE_REQUEST, _ANSWER, EXAMPLE_REQUEST]).rpartition("Zanswer")[2]
            stop = max(stop, shared_start(ending, later).rstrip(), key=len)
        return stop, ending.removeprefix(stop)

    def _handover(self, turn: ChatMessage, reply: ChatMessage) -> str:
        """With no end marker, the model yields by writing the next role's."""
        alone = self.template.render([EXAMPLE_REQUEST, turn])
        tail = alone[alone.rindex("Zanswer") :]
        return _through_first_marker(self.template.render([EXAMPLE_REQUEST, turn, reply]).rpartition(tail)[2])

    @cached_property
    def _yield_to_user(self) -> str:
        return self._handover(_ANSWER, EXAMPLE_REQUEST)

    @cached_property
    def _yield_to_tool(self) -> str:
        call = example_call(self.template.arguments('{"key": "Zanswer"}'))
        return self._handover(example_turn(call), example_result(call, "Zresult"))

    def _render_once(self, messages: list[ChatMessage], tools: Tools, header: str = "") -> tuple[str, dict[int, int]]:
        """The whole conversation, and where each turn starts in it: nowhere, if turns and headers do not pair up."""
        whole = self.template.render(messages, tools)
        starts = [match.end() for match in re.finditer(re.escape(header or self._header), whole)]
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        return whole, dict(zip(turns, starts, strict=True)) if len(turns) == len(starts) else {}

    def _cut_out(self, whole: str, start: int) -> TurnText:
        stop, _ = self._ending
        return TurnText(whole[:start], *_split_empty_thinking(whole[start : whole.find(stop, start) + len(stop)]))

    @cached_property
    def _header(self) -> str:
        """The generation prompt, if the template never rewrites history, so that one rendering holds every turn.

        The prompt and the stop must hold control tokens: sessions cannot, so no message can pass for a border.
        """
        request = self.template.render([EXAMPLE_REQUEST])
        header = self.template.render([EXAMPLE_REQUEST], prompt=True).removeprefix(request)
        if not all(any(token in text for token in self._control_tokens) for text in (header, self._ending[0])):
            return ""
        for messages in self._example_conversations():
            try:
                whole, starts = self._render_once(messages, None, header)
                turns = {index: self.turn(messages, None, index, True) for index in starts}
            except TemplateError:
                continue  # Sessions of this shape are refused anyway.
            if not starts or any(self._cut_out(whole, starts[index]) != turn for index, turn in turns.items()):
                return ""
        return header

    def _example_conversations(self) -> Iterator[list[ChatMessage]]:
        call = example_call(self.template.arguments('{"key": "value"}'))
        result = example_result(call, "A long result. " * 500)
        thought = {"reasoning_content": "Zthought", "thinking": "Zthought"}
        yield [EXAMPLE_REQUEST, _ANSWER, EXAMPLE_REQUEST, _ANSWER | thought] * 3
        yield [{"role": "system", "content": "Zsystem"}, *[EXAMPLE_REQUEST, _ANSWER] * 2]
        yield [EXAMPLE_REQUEST, example_turn(call), result, example_turn(call) | thought, result, _ANSWER] * 3
        yield [EXAMPLE_REQUEST, example_turn(call, call) | {"content": "Ztext"}, result, result, _ANSWER] * 2
