"""Take a turn that a model wrote apart into its reasoning, its words and its calls.

Like the syntax of calls, the marks around reasoning are learned by rendering example turns.
"""

from contextlib import suppress
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from rwx_lightning.generation.call_syntax import CallSyntax
from rwx_lightning.generation.drafts import Draft
from rwx_lightning.sessions.replies import Reply
from rwx_lightning.sessions.schema import Json
from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST, ChatMessage, example_call, example_turn
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.template import TemplateError
from rwx_lightning.tokenizing.units import shared_start
from rwx_lightning.tool_calls.toolbox import Toolbox

_THOUGHT = "Zthought"
_ANSWER = "Zanswer"


class _Marks(NamedTuple):
    """What a template writes around the reasoning and the words of a turn. Any of them may be empty."""

    before_reasoning: str = "<think>"  # It is empty if the prompt ends with it.
    after_reasoning: str = "</think>"
    before_words: str = ""


class ReplyReader:
    """Knows where the turns of one chat template stop, and what they are made of."""

    def __init__(self, renderer: Renderer, tokenizer: PreTrainedTokenizerBase, stops: set[int]) -> None:
        """The tokens with which the template ends a turn are added to `stops`."""
        self._renderer = renderer
        self._tokenizer = tokenizer.backend_tokenizer
        self._syntax: CallSyntax | None = None
        turns = [{"role": "assistant", "content": _ANSWER}]
        with suppress(TemplateError):  # A template with no calls still serves sessions with no tools.
            self._syntax = CallSyntax(renderer)
            turns.append(example_turn(example_call(renderer.template.arguments('{"key": "value"}'))))

        self.stops = {self._tokenizer.encode(self._text_of(turn), add_special_tokens=False).ids[-1] for turn in turns}
        self.stops |= stops
        self._marks = self._learn_marks(turns)

    @property
    def reads_calls(self) -> bool:
        return self._syntax is not None

    def read(self, draft: Draft, tools: Toolbox) -> Reply:
        text = self._tokenizer.decode(draft.written, skip_special_tokens=False)
        stop = self._tokenizer.decode(draft.written[-1:], skip_special_tokens=False) if draft.has_stopped else ""
        reasoning, action = self._split_reasoning(text.removesuffix(stop))
        message: Json = {"role": "assistant", "content": action.removeprefix(self._marks.before_words)}
        if reasoning:
            message["reasoning_content"] = reasoning
        is_cut_off = not draft.has_stopped
        if self._syntax is None:
            return Reply(message, is_cut_off)

        calls = self._syntax.calls(action + stop, tools)  # In some syntaxes, the stop token is what ends a call.
        if calls is None or (calls and is_cut_off):
            return Reply(message, is_cut_off, has_unreadable_call=True)
        if calls:
            message["content"] = self._without_control_tokens(self._syntax.before_calls(action))
            message["tool_calls"] = [{"type": "function", "function": call.model_dump()} for call in calls]
        return Reply(message, is_cut_off)

    def _split_reasoning(self, text: str) -> tuple[str, str]:
        opening, closing, _ = self._marks
        if not text.lstrip().startswith(opening):
            return "", text
        reasoning, is_closed, action = text.lstrip().removeprefix(opening).partition(closing)
        if not (is_closed or opening):
            return "", text
        return reasoning.strip("\n"), action.lstrip("\n")

    def _without_control_tokens(self, words: str) -> str:
        """Models put tokens before a call that their templates do not, such as Llama's `<|python_tag|>`."""
        tokens = self._tokenizer.encode(words, add_special_tokens=False).ids
        plain: str = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return plain.strip()

    def _text_of(self, turn: ChatMessage) -> str:
        return self._renderer.turn([EXAMPLE_REQUEST, turn], None, 1, with_reasoning=True).target

    def _learn_marks(self, turns: list[ChatMessage]) -> _Marks:
        """`turns` are an answer and, if the template has them, a call."""
        thought = {"reasoning_content": _THOUGHT, "thinking": _THOUGHT}
        answer, call = self._text_of(turns[0] | thought), self._text_of(turns[-1] | thought)
        opening, is_shown, rest = answer.partition(_THOUGHT)
        if not is_shown:
            return _Marks(before_words=answer.partition(_ANSWER)[0])
        between = rest.partition(_ANSWER)[0]
        # What ends the reasoning comes before a call too. The rest introduces the words.
        closing = between
        if _THOUGHT in call:
            closing = shared_start(between, call.partition(_THOUGHT)[2]) or between
        return _Marks(opening.strip(), closing.strip(), between.removeprefix(closing).lstrip("\n"))
