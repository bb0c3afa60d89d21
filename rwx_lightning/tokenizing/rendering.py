"""A turn as text: the context that the model was served, and what it generated, through its stop token."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from rwx_lightning.tokenizing.arranging import Arranger
from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST, ChatMessage, example_call, example_result, example_turn
from rwx_lightning.tokenizing.splicing import spliced_turns
from rwx_lightning.tokenizing.template import ChatTemplate, TemplateError, Tools
from rwx_lightning.tokenizing.turn_text import TurnText
from rwx_lightning.tokenizing.units import shared_end, shared_start, units

_EMPTY_THINKING = re.compile(r"\s*(<[\w:]*think>)?\s*</[\w:]*think>\n*")
_MARKER = re.compile(r"[<\[].{2,}")  # A unit such as `<|im_end|>` or `[/INST]`.
_ANSWER: ChatMessage = {"role": "assistant", "content": "Zanswer"}


class _Generated(NamedTuple):
    """What the template writes for one assistant message."""

    text: str  # Through the stop token.
    follows_prompt: bool  # Whether it continues the whole generation prompt.


class _Ending(NamedTuple):
    """What the template writes after an answer. For ChatML, that is `<|im_end|>` and then a line break."""

    stop: str  # Through the stop token. Empty if the template has none.
    trailer: str


class _Conversation(NamedTuple):
    """A conversation that was rendered in one go."""

    text: str
    turn_starts: dict[int, int]  # By the index of the turn's message.


def without_reasoning(message: ChatMessage) -> ChatMessage:
    return {key: value for key, value in message.items() if key not in ("reasoning_content", "thinking")}


def _split_empty_thinking(generated: str) -> tuple[str, str]:
    """An empty think block at the start, if there is one, and the rest."""
    block = _EMPTY_THINKING.match(generated)
    if block is None:
        return "", generated
    return block[0], generated[block.end() :]


def _through_first_marker(text: str) -> str:
    visible = [unit for unit in units(text) if not unit.isspace()]
    if not (visible and _MARKER.fullmatch(visible[0])):
        raise TemplateError("it puts no marker after an assistant turn, so the model could not learn to stop")
    before, marker, _ = text.partition(visible[0])
    return before + marker


class Renderer:
    """Finds each turn's context and targets in what a chat template renders."""

    def __init__(self, template: ChatTemplate, control_tokens: list[str]) -> None:
        self.template = template
        self.arranger = Arranger(template)
        self._control_tokens = control_tokens

    def turns(self, messages: list[ChatMessage], tools: Tools, wanted: Mapping[int, bool]) -> Iterator[TurnText]:
        """Render the turns at the keys of `wanted`, in order. A value says whether the reasoning is a target."""
        conversation = self._short_cut(messages, tools, list(wanted))

        def must_split_reasoning(index: int) -> bool:
            return not wanted[index] and "reasoning_content" in messages[index]

        def last_turn(shown: list[ChatMessage], index: int) -> TurnText:
            return self.turn(shown, tools, len(shown) - 1, wanted[index])

        if conversation is None:
            yield from spliced_turns(messages, list(wanted), last_turn)
            return
        with_split_reasoning = spliced_turns(messages, list(filter(must_split_reasoning, wanted)), last_turn)
        for index in wanted:
            if must_split_reasoning(index):
                yield next(with_split_reasoning)
            else:
                yield self._cut_out(conversation, index)

    def turn(self, messages: list[ChatMessage], tools: Tools, index: int, with_reasoning: bool) -> TurnText:
        """Render one turn from its own history. This is the definition; `turns` is a short cut to it."""
        history = messages[:index]
        message = messages[index]
        context = self.template.render(history, tools, prompt=True)
        reasoned = self._generated_with_reasoning(history, message, tools, context)
        if reasoned and with_reasoning:
            return TurnText(context, "", reasoned)

        bare = self._generated(history, without_reasoning(message), tools, context)
        opening, action = _split_empty_thinking(bare.text)
        if reasoned:  # The action is what the turn ends with, whether or not it has reasoning.
            action = shared_end(reasoned, action)
            return TurnText(context, reasoned.removesuffix(action), action)
        if not opening and context.rstrip().endswith("<think>"):
            # The prompt opens a think block that the template leaves out of history, so it is closed here.
            reasoning = message.get("reasoning_content", "")
            opening = f"{reasoning}\n</think>\n\n"
            if reasoning and with_reasoning:
                return TurnText(context, "", opening + action)
        return TurnText(context, opening, action)

    def _generated_with_reasoning(
        self, history: list[ChatMessage], message: ChatMessage, tools: Tools, context: str
    ) -> str | None:
        """None if the message has no reasoning, or the template does not show it after the generation prompt."""
        reasoning = message.get("reasoning_content")
        if not reasoning:
            return None
        generated = self._generated(history, message, tools, context)
        if generated.follows_prompt and reasoning.strip() in generated.text:
            return generated.text
        return None

    def _generated(self, history: list[ChatMessage], message: ChatMessage, tools: Tools, context: str) -> _Generated:
        text = self.template.render([*history, message], tools)
        if text.startswith(context):
            return _Generated(self._through_stop(text[len(context) :], message), follows_prompt=True)

        without_prompt = self.template.render(history, tools)
        if context.startswith(without_prompt):
            prompt_start = len(without_prompt)
        else:
            prompt_start = len(shared_start(without_prompt, context))
        if text.startswith(context[:prompt_start]):  # The text parts from the context inside the generation prompt.
            start = prompt_start + len(shared_start(context[prompt_start:], text[prompt_start:]))
            return _Generated(self._through_stop(text[start:], message), follows_prompt=False)

        if history == [EXAMPLE_REQUEST]:
            raise TemplateError("its rendering of a turn does not continue its rendering of the request")
        # Adding the turn rewrote the history, so read the turn's text after a history with nothing to rewrite.
        context = self.template.render([EXAMPLE_REQUEST], tools, prompt=True)
        return self._generated([EXAMPLE_REQUEST], message, tools, context)

    def _through_stop(self, text: str, message: ChatMessage) -> str:
        if self._ending.stop:
            return text.removesuffix(self._ending.trailer).rstrip()
        if message.get("tool_calls"):
            return text + self._yield_to_tool
        return text + self._yield_to_user

    @cached_property
    def _ending(self) -> _Ending:
        _, shown, ending = self.template.render([EXAMPLE_REQUEST, _ANSWER]).rpartition("Zanswer")
        if not shown:
            raise TemplateError("it drops the assistant's answers")
        if not ending.strip():
            return _Ending(stop="", trailer=ending)
        stop = _through_first_marker(ending)
        # Further markers belong to the turn if they stay once the conversation goes on, and are not a new prompt.
        is_new_prompt = self.template.render([EXAMPLE_REQUEST], prompt=True).endswith(ending)
        if not is_new_prompt:
            _, _, going_on = self.template.render([EXAMPLE_REQUEST, _ANSWER, EXAMPLE_REQUEST]).rpartition("Zanswer")
            staying = shared_start(ending, going_on).rstrip()
            stop = max(stop, staying, key=len)
        return _Ending(stop, trailer=ending.removeprefix(stop))

    def _handover(self, turn: ChatMessage, reply: ChatMessage) -> str:
        """Where a template has no stop token, the model ends its turn by writing the marker of the next role."""
        alone = self.template.render([EXAMPLE_REQUEST, turn])
        end_of_turn = alone[alone.rindex("Zanswer") :]
        _, _, after_turn = self.template.render([EXAMPLE_REQUEST, turn, reply]).rpartition(end_of_turn)
        return _through_first_marker(after_turn)

    @cached_property
    def _yield_to_user(self) -> str:
        return self._handover(_ANSWER, EXAMPLE_REQUEST)

    @cached_property
    def _yield_to_tool(self) -> str:
        call = example_call(self.template.arguments('{"key": "Zanswer"}'))
        return self._handover(example_turn(call), example_result(call, "Zresult"))

    # The short cut. If a template never rewrites history, one rendering of a session holds all of its turns.

    def _short_cut(self, messages: list[ChatMessage], tools: Tools, turns: list[int]) -> _Conversation | None:
        """One rendering that `turns` can be cut out of, or None if each must be rendered from its own history."""
        if self._header is None:
            return None
        conversation = self._render_once(messages[: max(turns) + 1], tools, self._header)
        if conversation is None:
            return None
        # The examples cannot foresee all that a template reacts to, so one turn of each session is checked too.
        middle = turns[(len(turns) - 1) // 2]
        if self._cut_out(conversation, middle) != self.turn(messages, tools, middle, True):
            return None
        return conversation

    def _render_once(self, messages: list[ChatMessage], tools: Tools, header: str) -> _Conversation | None:
        """None unless the rendering has exactly one `header` for each turn."""
        text = self.template.render(messages, tools)
        starts = [match.end() for match in re.finditer(re.escape(header), text)]
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if len(turns) != len(starts):
            return None
        return _Conversation(text, dict(zip(turns, starts, strict=True)))

    def _cut_out(self, conversation: _Conversation, index: int) -> TurnText:
        start = conversation.turn_starts[index]
        end = conversation.text.find(self._ending.stop, start) + len(self._ending.stop)
        opening, target = _split_empty_thinking(conversation.text[start:end])
        return TurnText(conversation.text[:start], opening, target)

    @cached_property
    def _header(self) -> str | None:
        """The generation prompt, which starts each turn, or None if the short cut fails on an example."""
        request = self.template.render([EXAMPLE_REQUEST])
        header = self.template.render([EXAMPLE_REQUEST], prompt=True).removeprefix(request)
        stop = self._ending.stop
        # A session cannot hold a control token, so no message can pass for a border that has one.
        if not (self._has_control_token(header) and self._has_control_token(stop)):
            return None
        if not all(self._cuts_agree(messages, header) for messages in self._example_conversations()):
            return None
        return header

    def _has_control_token(self, text: str) -> bool:
        return any(token in text for token in self._control_tokens)

    def _cuts_agree(self, messages: list[ChatMessage], header: str) -> bool:
        """Whether each turn that is cut out of one rendering is as `turn` defines it."""
        try:
            conversation = self._render_once(messages, None, header)
            if conversation is None:
                return False
            defined = {index: self.turn(messages, None, index, True) for index in conversation.turn_starts}
        except TemplateError:
            return True  # Sessions of this shape are refused anyway.
        return all(self._cut_out(conversation, index) == turn for index, turn in defined.items())

    def _example_conversations(self) -> Iterator[list[ChatMessage]]:
        """They hold what templates are known to rewrite: reasoning, system prompts, long results and calls."""
        call = example_call(self.template.arguments('{"key": "value"}'))
        result = example_result(call, "A long result. " * 500)
        thought = {"reasoning_content": "Zthought", "thinking": "Zthought"}
        yield [EXAMPLE_REQUEST, _ANSWER, EXAMPLE_REQUEST, _ANSWER | thought] * 3
        yield [{"role": "system", "content": "Zsystem"}, *[EXAMPLE_REQUEST, _ANSWER] * 2]
        yield [EXAMPLE_REQUEST, example_turn(call), result, example_turn(call) | thought, result, _ANSWER] * 3
        yield [EXAMPLE_REQUEST, example_turn(call, call) | {"content": "Ztext"}, result, result, _ANSWER] * 2
