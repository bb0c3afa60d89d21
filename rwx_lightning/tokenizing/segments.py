"""Tokenize a session: the student's and the teacher's path for each turn, in segments that fit the length limit."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, PositiveInt
from transformers import PreTrainedTokenizerBase

from rwx_lightning.doubling import first_failing
from rwx_lightning.routing.turns import Treatment, trained_turns
from rwx_lightning.sessions.hinting import append_hint
from rwx_lightning.sessions.schema import Session
from rwx_lightning.sessions.spans import decision, last_quoted
from rwx_lightning.sessions.tool_schemas import tools_to_show
from rwx_lightning.settings.common import HintFormat, Settings, validated
from rwx_lightning.settings.training import Focus
from rwx_lightning.tokenizing.arranging import Arrangement
from rwx_lightning.tokenizing.encoder import ContextEncoder, Encoder, Tokens
from rwx_lightning.tokenizing.examples import ChatMessage
from rwx_lightning.tokenizing.paths import PathCollector, Segment, Span, Turn, turns_in
from rwx_lightning.tokenizing.rendering import Renderer, without_reasoning
from rwx_lightning.tokenizing.splicing import spliced_turns
from rwx_lightning.tokenizing.template import ChatTemplate, TemplateError, Tools
from rwx_lightning.tokenizing.turn_text import TurnText
from rwx_lightning.tokenizing.windows import Window, WindowPlanner

# The two reasons for which a turn is lost, as keys of `SessionTokenizer.counts`.
HISTORY_NOT_SHOWN = "history not shown"
PAST_THE_LIMIT = "past the length limit"
REASONING_NOT_SHOWN = "reasoning not shown"
TEXT_NOT_SHOWN = "text not shown"
SPAN_NOT_FOUND = "faulty span not found"

_CACHED_VARIANTS = 256  # Of the tool list and of the template's variables. Most files have few of either.


class TokenSettings(Settings):
    """Every setting that changes a session's tokens. Each means what the `train` key of the same name does."""

    model_config = ConfigDict(frozen=True)

    max_length: PositiveInt
    long: Literal["drop", "window"]
    template_kwargs: dict[str, Any]
    hint_format: HintFormat
    earlier_hints: bool
    correct_reasoning: bool
    focus: Focus = "turn"
    as_version_1: bool = False  # For a run that version 1 began, which must have the same tokens when it resumes.

    def changed(self, **changes: Any) -> Self:
        return validated(type(self), **dict(self) | changes)


class _Request(NamedTuple):
    """A turn to train on. Its hint and faulty span are escaped, like the messages."""

    hint: str | None  # None for a turn to imitate.
    faulty_span: str | None
    faulty_span_skip: int
    message_index: int  # In the session as it was logged.


_Requests = dict[int, _Request]  # By the turn's index in a `_Chat`.


class _Chat(NamedTuple):
    """A session, or a window of one, ready for the template."""

    renderer: Renderer
    tools: Tools
    messages: list[ChatMessage]

    def in_window(self, window: Window) -> "_Chat":
        return _Chat(self.renderer, self.tools, window.cut(self.messages))


class _EncodedTurn(NamedTuple):
    """The student's tokens for one turn: the prompt, any part of the turn that is not trained, and the targets."""

    path: Tokens
    prompt_length: int
    start: int  # Of the targets.
    faulty: range  # Counted from `start`.


class SessionTokenizer:
    """Turns sessions into segments, with one tokenizer, one chat template and one set of settings."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str, settings: TokenSettings) -> None:
        self.counts: Counter[str] = Counter()  # Turns that were left out or not shown in full, by reason.
        self._tokenizer = tokenizer
        self._template = template
        self._settings = settings
        self._encoder = Encoder(tokenizer, template)
        # Both take JSON text, which can be a cache's key.
        self._cached_renderer = lru_cache(_CACHED_VARIANTS)(self._make_renderer)
        self._cached_tools = lru_cache(_CACHED_VARIANTS)(self._escape_json)

    @property
    def turns_lost(self) -> int:
        return self.counts[PAST_THE_LIMIT] + self.counts[HISTORY_NOT_SHOWN]

    def renderer(self, session: Session) -> Renderer:
        variables = self._settings.template_kwargs | (session.template_kwargs or {})
        return self._cached_renderer(json.dumps(variables))

    def segments(self, session: Session) -> list[Segment]:
        """The turns that fit with their whole history are one segment. With windows, each window is one more."""
        chat, arrangement = self._arranged(session)
        requests = self._requests(session, arrangement)
        if not requests:
            return []

        fitting = self._turns(chat, requests)
        groups = [fitting]
        if self._settings.long == "window":
            too_long = {index: request for index, request in requests.items() if index not in fitting}
            groups += self._turns_by_window(chat, too_long)
        self.counts[PAST_THE_LIMIT] += len(requests) - sum(map(len, groups))
        return [Segment(session.id, list(turns.values())) for turns in groups if turns]

    def hinted_turns(self, session: Session, hints: dict[int, str]) -> dict[int, Turn]:
        """The given turns under these hints in place of the session's, as far as they fit the length limit."""
        last_hinted = max(hints, default=0)
        messages = [
            message.model_copy(update={"is_bad_turn": index in hints, "hint": hints.get(index), "weight": None})
            for index, message in enumerate(session.messages[: last_hinted + 1])
        ]
        # Nothing is imitated in a failed session, so only the hinted turns are tokenized.
        variant = session.model_copy(update={"messages": messages, "outcome": "failure"})
        if not trained_turns(variant):
            return {}
        return {turn.index: turn for turn in turns_in(self.segments(variant))}

    def prompt(self, session: Session) -> Tokens | None:
        """The context of the turn that comes after the session's messages. None if it is past the length limit."""
        chat, arrangement = self._arranged(session)
        if arrangement.shown < len(session.messages):
            raise TemplateError("it cannot show every message in its place")
        context = chat.renderer.template.render(chat.messages, chat.tools, prompt=True)
        encoded = self._encode(ContextEncoder(self._encoder), TurnText(context, opening="", target=""))
        return encoded.path if encoded else None

    def shown_length(self, session: Session) -> int:
        """How many messages come before the first that the template cannot show in its place."""
        _, arrangement = self._arranged(session)
        return arrangement.shown

    def _arranged(self, session: Session) -> tuple[_Chat, Arrangement]:
        renderer = self.renderer(session)
        messages = [renderer.template.chat_message(message, self._encoder.escape) for message in session.messages]
        arrangement = renderer.arranger.arrange(messages)
        tools = self._cached_tools(json.dumps(tools_to_show(session)))
        return _Chat(renderer, tools, arrangement.messages), arrangement

    def _escape_json(self, text: str) -> Any:
        return self._encoder.escape(json.loads(text))

    def _make_renderer(self, variables: str) -> Renderer:
        template = ChatTemplate(self._tokenizer, self._template, self._escape_json(variables))
        return Renderer(template, self._encoder.control_tokens)

    def _requests(self, session: Session, arrangement: Arrangement) -> _Requests:
        requests = {}
        for logged_index, treatment in trained_turns(session).items():
            index = logged_index - arrangement.merged
            if index >= len(arrangement.messages):
                self.counts[HISTORY_NOT_SHOWN] += 1
                continue
            message = session.messages[logged_index]
            hint = message.hint if treatment == Treatment.CORRECT else None
            requests[index] = _Request(
                hint=self._encoder.escape(hint),
                faulty_span=self._encoder.escape(message.faulty_span),
                faulty_span_skip=message.faulty_span_skip or 0,
                message_index=logged_index,
            )
        return requests

    def _turns(self, chat: _Chat, requests: _Requests) -> dict[int, Turn]:
        """The requested turns that fit the length limit with their whole history in `chat`."""
        contexts = ContextEncoder(self._encoder)
        students = PathCollector()
        corrected: dict[int, _EncodedTurn] = {}
        hints: dict[int, str] = {}
        for index, encoded in self._fitting_turns(chat, requests, contexts):
            students.add(index, encoded.path, encoded.start)
            if hint := requests[index].hint:
                corrected[index] = encoded
                hints[index] = hint
        teachers = self._teacher_spans(chat, corrected, hints, contexts)

        turns = {}
        for index, student in students.spans().items():
            message_index = requests[index].message_index
            if index in corrected:
                turns[index] = Turn(student, teachers[index], corrected[index].faulty, message_index)
            else:
                turns[index] = Turn(student, index=message_index)
        return turns

    def _fitting_turns(
        self, chat: _Chat, requests: _Requests, contexts: ContextEncoder
    ) -> Iterator[tuple[int, _EncodedTurn]]:
        trains_reasoning = {
            index: not request.hint or self._settings.correct_reasoning for index, request in requests.items()
        }
        texts = chat.renderer.turns(chat.messages, chat.tools, trains_reasoning)
        first_hopeless = None
        for index, text in zip(requests, texts, strict=True):
            if encoded := self._encode(contexts, text, requests[index]):
                self._count_what_is_not_shown(chat.messages[index], text)
                yield index, encoded
                continue
            if first_hopeless is None:
                first_hopeless = self._first_hopeless(chat, [turn for turn in requests if turn >= index])
            if index >= first_hopeless and not self._may_fit_later(chat, index):
                return

    def _count_what_is_not_shown(self, message: ChatMessage, text: TurnText) -> None:
        shown = text.opening + text.target
        if message.get("reasoning_content", "").strip() not in shown:
            self.counts[REASONING_NOT_SHOWN] += 1
        if message["content"].strip() not in shown:
            self.counts[TEXT_NOT_SHOWN] += 1

    def _first_hopeless(self, chat: _Chat, turns: list[int]) -> int:
        """No turn before this one need be put to `_may_fit_later`, which renders the whole history each time."""

        def is_hopeful(count: int) -> bool:
            try:
                return self._may_fit_later(chat, turns[count - 1])
            except TemplateError:  # It is an error only if rendering gets that far.
                return False

        return turns[first_failing(is_hopeful, len(turns)) - 1]

    def _may_fit_later(self, chat: _Chat, index: int) -> bool:
        """A later context can be shorter than this turn's, but only by the reasoning that the template drops."""
        messages = [without_reasoning(message) for message in chat.messages[: index + 1]]
        shortest_context = chat.renderer.template.render(messages, chat.tools)
        return self._length(TurnText(shortest_context, opening="", target="")) <= self._settings.max_length

    def _length(self, text: TurnText) -> int:
        """In tokens. Any length past the limit counts as one more than the limit."""
        encoded = self._encode(ContextEncoder(self._encoder), text)
        if encoded is None:
            return self._settings.max_length + 1
        return len(encoded.path)

    def _encode(self, contexts: ContextEncoder, text: TurnText, request: _Request | None = None) -> _EncodedTurn | None:
        """None if the turn ends past the length limit."""
        limit = self._settings.max_length
        if sum(map(len, text)) > limit * self._encoder.longest_token:  # It cannot fit, so it need not be tokenized.
            return None
        prompt = contexts.encode(text.context)
        generated, offsets = self._encoder.encode_after(contexts.lead, text.opening + text.target)
        if len(prompt) + len(generated) > limit:
            return None
        path = np.concatenate([prompt, generated])
        opening_tokens = offsets.token_at(len(text.opening))
        start = len(prompt) + opening_tokens

        characters = self._faulty_characters(request, text.target)
        if characters is None:
            return _EncodedTurn(path, len(prompt), start, faulty=range(len(path) - start))
        in_generated = offsets.tokens_over(len(text.opening) + characters.start, len(text.opening) + characters.stop)
        faulty = range(in_generated.start - opening_tokens, in_generated.stop - opening_tokens)
        if self._settings.focus == "turn":
            return _EncodedTurn(path, len(prompt), start, faulty)
        # Only the span is a target. The turn's text before it is context, and the rest is not read.
        return _EncodedTurn(path[: start + faulty.stop], len(prompt), start + faulty.start, range(len(faulty)))

    def _faulty_characters(self, request: _Request | None, target: str) -> range | None:
        """Where a corrected turn's faulty span is in `target`, if the turn names one and it is there."""
        if not (request and request.hint and request.faulty_span):
            return None
        if self._settings.as_version_1:
            characters = last_quoted(request.faulty_span, target)
        else:
            characters = decision(request.faulty_span, target, request.faulty_span_skip)
        if characters is None:
            self.counts[SPAN_NOT_FOUND] += 1
        return characters

    def _teacher_spans(
        self, chat: _Chat, corrected: dict[int, _EncodedTurn], hints: dict[int, str], contexts: ContextEncoder
    ) -> dict[int, Span]:
        teachers = PathCollector()
        for (index, student), context in zip(corrected.items(), self._hinted_contexts(chat, hints), strict=True):
            prompt = contexts.encode(context)
            if np.array_equal(prompt, student.path[: student.prompt_length]):
                raise TemplateError("it does not show the message that a hint is appended to")
            # The teacher scores the very ids that the student does.
            path = np.concatenate([prompt, student.path[student.prompt_length :]])
            added_by_hints = len(prompt) - student.prompt_length
            teachers.add(index, path, student.start + added_by_hints)
        return teachers.spans()

    def _hinted_contexts(self, chat: _Chat, hints: dict[int, str]) -> Iterator[str]:
        """The teacher's context for each hinted turn. With `earlier_hints` it holds those of the turns before too."""
        if hints and self._settings.earlier_hints:
            return self._contexts_with_earlier_hints(chat, hints)

        def hinted_context(shown: list[ChatMessage], index: int) -> TurnText:
            history = shown[:-1]
            append_hint(history, self._settings.hint_format, hints[index])
            return TurnText(chat.renderer.template.render(history, chat.tools, prompt=True), opening="", target="")

        return (text.context for text in spliced_turns(chat.messages, list(hints), hinted_context))

    def _contexts_with_earlier_hints(self, chat: _Chat, hints: dict[int, str]) -> Iterator[str]:
        messages: list[ChatMessage] = []
        hinted_places = []  # A hint may become a message of its own, which moves the later turns along.
        for index, message in enumerate(chat.messages[: max(hints) + 1]):
            if index in hints:
                append_hint(messages, self._settings.hint_format, hints[index])
                hinted_places.append(len(messages))
            messages.append(message)
        for text in chat.renderer.turns(messages, chat.tools, dict.fromkeys(hinted_places, True)):
            yield text.context

    def _turns_by_window(self, chat: _Chat, requests: _Requests) -> Iterator[dict[int, Turn]]:
        def length(window: Window, index: int) -> int:
            messages = window.cut(chat.messages)
            return self._length(chat.renderer.turn(messages, chat.tools, window.place_of(index), True))

        planner = WindowPlanner(chat.messages, self._settings.max_length, length)
        for window, indices in planner.cover(list(requests)):
            in_window = {window.place_of(index): requests[index] for index in indices}
            yield self._turns(chat.in_window(window), in_window)
