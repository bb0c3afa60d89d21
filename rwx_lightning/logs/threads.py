"""The calls of one conversation, in time order. Wherever one extends no earlier context, a new thread begins."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any

from pydantic_core import to_json

from rwx_lightning.logs.consent import OPTED_OUT
from rwx_lightning.logs.untrained import MASK_KEYS, is_cut_off
from rwx_lightning.sessions.calls import JOINED, LATEST, Call
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded, is_true

_OF_ONE_COPY = {"weight", *MASK_KEYS}  # A copy that is masked as history says nothing of the turn itself.


@lru_cache(maxsize=4096)
def _respelled(arguments: str) -> str:
    return json.dumps(decoded(arguments), sort_keys=True)


def gist(message: Json) -> int:
    """What stays the same when a client sends a message back. It may drop the reasoning, or respell the arguments."""
    role, said = message["role"], (message["content"] or "").strip()
    for call in message.get("tool_calls", ()):
        said += f"\0{call['function'].get('name')}\0{_respelled(call['function']['arguments'])}"
    return hash((role, said, str(message.get("other_parts")) if role == "user" else None))


def _extended(context: int, gist: int | None) -> int:
    return context if gist is None else hash((context, gist))


def _fill(ours: Json, theirs: Json) -> None:
    """Add what another copy of a message knows: its reasoning, its status, or a flag."""
    if not theirs.keys() <= ours.keys():
        ours |= {key: value for key, value in theirs.items() if key not in ours and key not in _OF_ONE_COPY}
        if ours["role"] == "assistant" and is_cut_off(ours):
            ours["weight"] = 0


@dataclass(eq=False)
class _Thread:
    where: str
    name: str
    tools: Any
    messages: list[Json] = field(default_factory=list)
    fields: Json = field(default_factory=dict)
    calls: int = 0
    related: list["_Thread"] = field(default_factory=list)  # Those that share a turn with it.

    def note(self, fields: Json) -> None:
        """A later record's fields replace an earlier one's, which move to the message that it ended with."""
        given = {key: value for key, value in fields.items() if value is not None}
        replaced = {key: self.fields[key] for key in given if self.fields.get(key, given[key]) != given[key]}
        if replaced and self.messages:
            self.messages[-1]["record"] = replaced | self.messages[-1].get("record", {})
        self.fields |= given | ({OPTED_OUT: True} if self.is_opted_out() else {})
        self.calls += 1

    def is_opted_out(self) -> bool:
        return is_true(self.fields.get(OPTED_OUT))


class Conversation:
    """Without a `session` id, the calls merely open alike, and may be of many users or rollouts."""

    def __init__(self, session: str | None, counts: Counter[str]) -> None:
        self._session, self._counts = session, counts
        self._threads: list[_Thread] = []
        self._reached: dict[int, _Thread] = {}  # The first thread to reach each context.
        self._ending: dict[int, list[_Thread]] = {}  # The threads that end in each context.
        self._trained: dict[int, tuple[_Thread, Json]] = {}  # The copy of each turn that carries the loss.
        self._kept: dict[str | None, tuple[_Thread, int, bool]] = {}  # The histories that the server kept, by call.

    def add(self, call: Call, where: str, name: str) -> None:
        messages, is_whole = self._with_history(call)
        gists = list(map(gist, messages))
        contexts = list(accumulate(gists, _extended, initial=hash(to_json(call.tools or None))))
        thread, asked = self._reached.get(contexts[-1]), len(messages) - len(call.reply)
        is_another_sample = not self._session and call.reply and call.id and call.id not in self._kept
        if thread and self._agrees(thread, call) and not is_another_sample:
            self._counts["records that added nothing"] += 1
        else:
            thread = self._continued(contexts[: asked + 1], call) or _Thread(where, name, call.tools)
            self._threads += [] if thread.calls else [thread]
            self._ending.setdefault(contexts[-1], []).append(thread)
        thread.note(call.fields)
        for ours, theirs in zip(thread.messages, messages, strict=False):
            _fill(ours, theirs)

        # With an id, a turn is known wherever it recurs, as after compaction. Without, only after the same dialogue.
        spoken = (None if m["role"] in ("system", "developer") else g for m, g in zip(messages, gists, strict=True))
        turns = gists if self._session else list(accumulate(spoken, _extended, initial=0))[1:]
        for index in range(len(thread.messages), len(messages)):
            thread.messages.append(message := dict(messages[index]))
            self._reached.setdefault(contexts[index + 1], thread)
            if message["role"] == "assistant":
                self._place(thread, message, turns[index], index < asked, is_whole)
        self._kept[call.id] = self._kept[LATEST] = thread, len(messages), is_whole

    def _agrees(self, thread: _Thread, call: Call) -> bool:
        outcomes = {str(fields["outcome"]).lower() for fields in (thread.fields, call.fields) if fields.get("outcome")}
        return bool(self._session) or len(outcomes) < 2

    def _continued(self, contexts: list[int], call: Call) -> _Thread | None:
        for waiting in (self._ending.get(context, []) for context in reversed(contexts)):
            for index, thread in enumerate(waiting):
                if self._agrees(thread, call):
                    return waiting.pop(index)
        return None

    def _place(self, thread: _Thread, turn: Json, key: int, is_history: bool, is_whole: bool) -> None:
        """A turn is trained once, in the context that produced it."""
        owner, original = self._trained.get(key, (thread, turn))
        if is_history and owner is not thread:
            _fill(original, turn)
            owner.related.append(thread)
            thread.related.append(owner)
        elif is_whole:
            self._trained[key] = thread, turn
            return
        turn["weight"] = 0
        self._counts["turns kept as context: " + ("repeated" if is_whole else "history not logged")] += 1

    def _with_history(self, call: Call) -> tuple[list[Json], bool]:
        messages = call.messages + call.reply
        if call.previous is None or call.previous not in self._kept:
            return messages, call.previous in (None, LATEST)
        thread, length, is_whole = self._kept[call.previous]
        history = thread.messages[:length]
        if messages and history and messages[0]["role"] == "system":  # Each call brings its own instructions.
            history, messages = [messages[0], *history[history[0]["role"] == "system" :]], messages[1:]
        return history + messages, is_whole

    def _opted_out(self) -> set[_Thread]:
        found = [thread for thread in self._threads if thread.is_opted_out()]
        reached = set(self._threads if found and self._session else found)
        for thread in found:
            found += set(thread.related) - reached
            reached.update(thread.related)
        return reached

    def sessions(self) -> Iterator[tuple[str, Json]]:
        """A user, an outcome or an opt-out holds for the whole of a session that has an id."""
        shared = {
            key: thread.fields[key]
            for thread in (self._threads if self._session else [])
            for key in ("user_id", "outcome")
            if thread.fields.get(key)
        }
        if self._session and len(self._threads) > 1:
            shared["group"] = self._session
            self._counts["splits where the context changed"] += len(self._threads) - 1
        opted_out = self._opted_out()
        for thread in self._threads:
            fields = shared | thread.fields | ({OPTED_OUT: True} if thread in opted_out else {})
            own_id = fields.get("id") if thread.calls == 1 or not self._session else None
            body = {"id": own_id or self._session or thread.name, "tools": thread.tools, "messages": thread.messages}
            yield thread.where, fields | body | {JOINED: thread.calls}
