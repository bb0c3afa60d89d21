"""Tokenize a session: the student's and the teacher's path for each turn, in segments that fit the length limit."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from rwx_lightning.doubling import first_failing
from rwx_lightning.routing.pairs import sides
from rwx_lightning.routing.turns import Treatment, trained_turns
from rwx_lightning.sessions.hinting import append_hint
from rwx_lightning.sessions.schema import Session
from rwx_lightning.sessions.spans import decision, last_quoted
from rwx_lightning.sessions.tool_schemas import tools_to_show
from rwx_lightning.settings.training import Focus
from rwx_lightning.tokenizing.encoder import ContextEncoder, Encoder, Tokens
from rwx_lightning.tokenizing.paths import PathCollector, Segment, Turn
from rwx_lightning.tokenizing.rendering import Renderer, TurnText, without_reasoning
from rwx_lightning.tokenizing.template import ChatMessage, ChatTemplate, TemplateError, Tools

HISTORY_NOT_SHOWN = "history not shown"


@dataclass(frozen=True)
class TokenSettings:
    """Every setting that changes a session's tokens."""

    max_length: int
    long: Literal["drop", "window"]
    template_kwargs: dict[str, Any]
    hint_format: str
    earlier_hints: bool
    correct_reasoning: bool
    focus: Focus = "turn"
    as_version_1: bool = False  # For a run that it began, which must have the same tokens when it resumes.


class _Request(NamedTuple):
    """A turn to train on. Its hint and faulty span are escaped, like the messages."""

    hint: str | None
    faulty_span: str | None
    faulty_span_skip: int
    message_index: int


@dataclass(frozen=True)
class _Chat:
    """A session, or a window of one, ready for the template."""

    renderer: Renderer
    tools: Tools
    messages: list[ChatMessage]

    def window(self, head: int, start: int) -> "_Chat":
        return _Chat(self.renderer, self.tools, self.messages[:head] + self.messages[start:])


class _Encoded(NamedTuple):
    path: Tokens
    prompt_length: int
    start: int
    faulty: range


class SessionTokenizer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str, settings: TokenSettings) -> None:
        self.counts: Counter[str] = Counter()  # Turns, by what became of them.
        self._tokenizer, self._template, self._settings = tokenizer, template, settings
        self._encoder = Encoder(tokenizer, template)
        self._renderer = lru_cache(maxsize=256)(self._make_renderer)
        self._tools = lru_cache(maxsize=256)(lambda text: self._encoder.escape(json.loads(text)))

    def renderer(self, session: Session) -> Renderer:
        return self._renderer(json.dumps(self._settings.template_kwargs | (session.template_kwargs or {})))

    def hinted_turns(self, session: Session, hints: dict[int, str]) -> dict[int, Turn]:
        """The given turns under these hints in place of the session's, as far as they fit the length limit."""
        messages = [
            message.model_copy(update={"is_bad_turn": index in hints, "hint": hints.get(index), "weight": None})
            for index, message in enumerate(session.messages[: max(hints, default=0) + 1])
        ]
        variant = session.model_copy(update={"messages": messages, "outcome": "failure"})
        segments = self.segments(variant) if trained_turns(variant) else []
        return {turn.index: turn for segment in segments for turn in segment.turns}

    def segments(self, session: Session) -> list[Segment]:
        escape = self._encoder.escape
        renderer = self.renderer(session)
        messages = [renderer.template.chat_message(message, escape) for message in session.messages]
        messages, merged = renderer.arranger.arrange(messages)
        chat = _Chat(renderer, self._tools(json.dumps(tools_to_show(session))), messages)
        pending = {}
        for index, treatment in trained_turns(session).items():
            if index - merged >= len(messages):
                self.counts[HISTORY_NOT_SHOWN] += 1
                continue
            message = session.messages[index]
            hint = message.hint if treatment == Treatment.CORRECT else None
            request = _Request(escape(hint), escape(message.faulty_span), message.faulty_span_skip or 0, index)
            pending[index - merged] = request
        if not pending:
            return []

        turns = self._turns(chat, pending)
        segments, pending = [list(turns.values())], {i: pending[i] for i in pending if i not in turns}
        if self._settings.long == "window":
            segments += [list(self._turns(*window).values()) for window in self._windows(chat, pending)]
        self.counts["past the length limit"] += len(turns) + len(pending) - sum(map(len, segments))
        return [Segment(session.id, turns) for turns in segments if turns]

    def pair(self, session: Session) -> list[Segment]:
        """Both sides as one segment. A pair is scored whole or not at all."""
        before = self._turns_lost()
        chosen, rejected = map(self.segments, sides(session))
        if self._turns_lost() > before:
            return []
        if np.array_equal(chosen[0].turns[-1].student.path, rejected[0].turns[-1].student.path):
            return []  # They differ only in what the template hides.
        return [Segment(session.id, chosen[0].turns + [replace(turn, is_rejected=True) for turn in rejected[0].turns])]

    def _turns_lost(self) -> int:
        return self.counts["past the length limit"] + self.counts[HISTORY_NOT_SHOWN]

    def _make_renderer(self, variables: str) -> Renderer:
        template = ChatTemplate(self._tokenizer, self._template, self._encoder.escape(json.loads(variables)))
        return Renderer(template, self._encoder.control_tokens)

    def _turns(self, chat: _Chat, requests: dict[int, _Request]) -> dict[int, Turn]:
        """The requested turns that fit the length limit with their whole history in `chat`."""
        wanted = {index: not request.hint or self._settings.correct_reasoning for index, request in requests.items()}
        contexts, students, teachers = ContextEncoder(self._encoder), PathCollector(), PathCollector()
        kept, corrected = [], {}
        for index, text in zip(wanted, chat.renderer.turns(chat.messages, chat.tools, wanted), strict=True):
            encoded = self._encode(contexts, text, requests[index])
            if encoded is None:
                if not self._may_fit_later(chat, index):
                    break
                continue
            kept.append(index)
            students.add(encoded.path, encoded.start)
            if requests[index].hint:
                corrected[index] = encoded
            for note, field in (("reasoning not shown", "reasoning_content"), ("text not shown", "content")):
                self.counts[note] += chat.messages[index].get(field, "").strip() not in text.opening + text.target

        hints = {index: requests[index].hint or "" for index in corrected}
        for encoded, context in zip(corrected.values(), self._hinted_contexts(chat, hints), strict=True):
            prompt = contexts.encode(context)
            if np.array_equal(prompt, encoded.path[: encoded.prompt_length]):
                raise TemplateError("it does not show the message that a hint is appended to")
            # The teacher scores the very ids that the student does.
            path = np.concatenate([prompt, encoded.path[encoded.prompt_length :]])
            teachers.add(path, len(prompt) + encoded.start - encoded.prompt_length)
        hinted = dict(zip(corrected, teachers.spans(), strict=True))
        faulty = {index: encoded.faulty for index, encoded in corrected.items()}
        return {
            index: Turn(span, hinted.get(index), faulty.get(index, range(0)), requests[index].message_index)
            for index, span in zip(kept, students.spans(), strict=True)
        }

    def _may_fit_later(self, chat: _Chat, index: int) -> bool:
        """A later context can be shorter than this turn's, but only by the reasoning that the template drops."""
        bare = chat.renderer.template.render(list(map(without_reasoning, chat.messages[: index + 1])), chat.tools)
        return self._encode(ContextEncoder(self._encoder), TurnText(bare, "", "")) is not None

    def _encode(self, contexts: ContextEncoder, text: TurnText, request: _Request | None = None) -> _Encoded | None:
        """None if the turn ends past the length limit."""
        limit = self._settings.max_length
        if sum(map(len, text)) > limit * self._encoder.longest_token:
            return None
        prompt = contexts.encode(text.context)
        generated, offsets = self._encoder.encode_after(contexts.lead, text.opening + text.target)
        if len(prompt) + len(generated) > limit:
            return None
        skipped = offsets.token_at(len(text.opening))
        path, start = np.concatenate([prompt, generated]), len(prompt) + skipped
        place = self._faulty_characters(request, text.target) if request and request.hint else None
        if place is None:
            return _Encoded(path, len(prompt), start, range(len(path) - start))
        tokens = offsets.tokens_over(len(text.opening) + place.start, len(text.opening) + place.stop)
        faulty = range(tokens.start - skipped, tokens.stop - skipped)
        if self._settings.focus == "span":  # The turn's text before the span is context, and the rest is not read.
            return _Encoded(path[: start + faulty.stop], len(prompt), start + faulty.start, range(len(faulty)))
        return _Encoded(path, len(prompt), start, faulty)

    def _faulty_characters(self, request: _Request, target: str) -> range | None:
        if not request.faulty_span:
            return None
        if self._settings.as_version_1:
            place = last_quoted(request.faulty_span, target)
        else:
            place = decision(request.faulty_span, target, request.faulty_span_skip)
        self.counts["faulty span not found"] += place is None
        return place

    def _hinted_contexts(self, chat: _Chat, hints: dict[int, str]) -> Iterator[str]:
        shown_together = [hints] if self._settings.earlier_hints else [{i: hint} for i, hint in hints.items()]
        for shown in filter(None, shown_together):
            messages: list[ChatMessage] = []
            wanted = {}
            for index, message in enumerate(chat.messages[: max(shown) + 1]):
                if index in shown:
                    append_hint(messages, self._settings.hint_format, shown[index])
                    wanted[len(messages)] = True
                messages.append(message)
            yield from (text.context for text in chat.renderer.turns(messages, chat.tools, wanted))

    def _windows(self, chat: _Chat, pending: dict[int, _Request]) -> Iterator[tuple[_Chat, dict[int, _Request]]]:
        """Cover the pending turns with windows: the head of the session, then a recent stretch of it.

        New turns fill at most half of the room after the head, so that each has recent history before it.
        """
        roles = [message["role"] for message in chat.messages]
        head = roles.index("user") + 1 if "user" in roles else 1
        # A stretch starts at an assistant turn, which keeps calls with their results and roles alternating.
        cuts = [index for index, role in enumerate(roles) if role == "assistant" and index >= head]
        limit = self._settings.max_length

        def length(start: int, last: int) -> int:
            text = chat.renderer.turn(chat.window(head, start).messages, chat.tools, head + last - start, True)
            encoded = self._encode(ContextEncoder(self._encoder), text)
            return len(encoded.path) if encoded else limit + 1

        queue = [index for index in pending if cuts and index > cuts[0]]
        while queue:
            latest = bisect_left(cuts, queue[0]) - 1  # The shortest stretch that holds what the turn replied to.
            least = length(cuts[latest], queue[0])
            if least > limit:
                queue.pop(0)
                continue
            half = (least + limit) // 2
            count = first_failing(lambda n: length(cuts[latest], queue[n]) <= half, len(queue))  # noqa: B023
            taken, queue = queue[:count], queue[count:]
            back = first_failing(lambda n: length(cuts[latest - n], taken[-1]) <= limit, latest + 1)  # noqa: B023
            start = cuts[latest - back + 1]
            yield chat.window(head, start), {head + index - start: pending[index] for index in taken}
