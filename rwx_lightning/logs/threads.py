"""Join the calls of one conversation, which come in time order, into threads. Each thread becomes a session.

A call repeats the history so far and adds to it. If that history is where a thread ends, the call extends the thread.
Otherwise it starts a new one, as a sub-agent, a compaction or a regenerated reply does:

    call 1: A B        thread 1: A B C D
    call 2: A B C D
    call 3: A B C E    thread 2: A B C E, with B as context, since thread 1 trains it

Histories are compared by hash. A message's hash is its gist, and a context's is that of the tools and the gists so far.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from pydantic_core import to_json

from rwx_lightning.logs.consent import OPTED_OUT
from rwx_lightning.logs.untrained import MASK_KEYS, is_cut_off
from rwx_lightning.sessions.calls import JOINED, LATEST, Call
from rwx_lightning.sessions.schema import PROMPT_ROLES, Json
from rwx_lightning.sessions.values import is_true, respelled

_OF_ONE_COPY = {"weight", *MASK_KEYS}  # A copy that is masked as history says nothing of the turn itself.

_respelled = lru_cache(maxsize=4096)(respelled)  # Every later call of a conversation repeats the same arguments.


def gist(message: Json) -> int:
    """A hash of what stays the same when a client sends a message back.

    The client may drop the reasoning, strip the text or respell the arguments.
    """
    role = message["role"]
    said = (message["content"] or "").strip()
    for call in message.get("tool_calls", ()):
        function = call["function"]
        said += f"\0{function.get('name')}\0{_respelled(function['arguments'])}"
    attachments = str(message.get("other_parts")) if role == "user" else None
    return hash((role, said, attachments))


def asker_of(trace: str | None, tool_call_id: Any) -> str:
    """As a call's `previous`, this stands for the call whose reply asked for that tool call."""
    return f"the asker of {tool_call_id} in {trace}"


def _extended(context: int, message_gist: int) -> int:
    return hash((context, message_gist))


def _fill(message: Json, other_copy: Json) -> None:
    """Add what another copy of a message knows: its reasoning, its status, or a flag."""
    if other_copy.keys() <= message.keys():
        return
    for key, value in other_copy.items():
        if key not in _OF_ONE_COPY:
            message.setdefault(key, value)
    if message["role"] == "assistant" and is_cut_off(message):
        message["weight"] = 0


@dataclass(eq=False)
class _Thread:
    """The messages of calls that each continue the one before."""

    where: str  # The `FILE:LINE` of its first call.
    default_id: str
    tools: Any
    messages: list[Json] = field(default_factory=list)
    fields: Json = field(default_factory=dict)
    calls: int = 0
    related: list["_Thread"] = field(default_factory=list)  # The threads that share a turn with it.

    def note_call(self, fields: Json) -> None:
        """Take on a call's fields. A value that they replace moves to `record`, on the last message so far."""
        was_opted_out = self.is_opted_out()
        replaced = {}
        for key, value in fields.items():
            if value is None:
                continue
            if key in self.fields and self.fields[key] != value:
                replaced[key] = self.fields[key]
            self.fields[key] = value
        if replaced and self.messages:
            last = self.messages[-1]
            last["record"] = replaced | last.get("record", {})
        if was_opted_out:  # No later call can take an opt-out back.
            self.fields[OPTED_OUT] = True
        self.calls += 1

    def is_opted_out(self) -> bool:
        return is_true(self.fields.get(OPTED_OUT))


class _TrainedTurn(NamedTuple):
    """The one copy of a turn that carries its loss."""

    thread: _Thread
    message: Json


class _KeptHistory(NamedTuple):
    """The messages that a server kept after a call, for a later call to continue: the start of a thread."""

    thread: _Thread
    length: int
    is_whole: bool  # False if it goes back to a response that is not in the log.


class Conversation:
    """The calls that have one session id. Without an id they merely open alike, and may be of many rollouts."""

    def __init__(self, session_id: str | None, counts: Counter[str]) -> None:
        self._session_id = session_id
        self._counts = counts
        self._threads: list[_Thread] = []
        self._first_to_reach: dict[int, _Thread] = {}  # By context.
        self._ending_in: dict[int, list[_Thread]] = {}  # By context.
        self._trained: dict[int, _TrainedTurn] = {}  # By the keys of `_turn_keys`.
        self._kept: dict[str | None, _KeptHistory] = {}  # By the id of the call.

    def add(self, call: Call, where: str, default_id: str) -> None:
        messages, is_whole = self._with_history(call)
        request_length = len(messages) - len(call.reply)
        gists = [gist(message) for message in messages]
        tools_hash = hash(to_json(call.tools or None))
        contexts = list(accumulate(gists, _extended, initial=tools_hash))  # contexts[n] covers the first n messages.

        thread = self._thread_that_holds(call, contexts[-1])
        if thread:
            self._counts["records that added nothing"] += 1
        else:
            thread = self._take_thread_to_extend(call, contexts[: request_length + 1])
            if thread is None:
                thread = _Thread(where, default_id, call.tools)
                self._threads.append(thread)
            self._ending_in.setdefault(contexts[-1], []).append(thread)

        thread.note_call(call.fields)
        for known_message, copy in zip(thread.messages, messages, strict=False):
            _fill(known_message, copy)
        turn_keys = self._turn_keys(messages, gists)
        for index in range(len(thread.messages), len(messages)):
            message = dict(messages[index])
            thread.messages.append(message)
            self._first_to_reach.setdefault(contexts[index + 1], thread)
            if message["role"] == "assistant":
                is_history = index < request_length
                self._train_once(thread, message, turn_keys[index], is_history, is_whole)
        kept = _KeptHistory(thread, len(messages), is_whole)
        self._kept[call.id] = self._kept[LATEST] = kept
        for turn in call.reply:
            for tool_call in turn.get("tool_calls", ()):
                self._kept[asker_of(call.trace, tool_call.get("id"))] = kept

    def _with_history(self, call: Call) -> tuple[list[Json], bool]:
        """The call's messages and reply, after any history that the server kept, and whether that is all of it."""
        messages = call.messages + call.reply
        if call.previous is None:
            return messages, True
        kept = self._kept.get(call.previous)
        if kept is None:
            is_first_call = call.previous == LATEST
            return messages, is_first_call
        history = kept.thread.messages[: kept.length]
        if messages and history and messages[0]["role"] == "system":  # Each call brings its own instructions.
            instructions, *messages = messages
            if history[0]["role"] == "system":
                del history[0]
            history.insert(0, instructions)
        return history + messages, kept.is_whole

    def _thread_that_holds(self, call: Call, context: int) -> _Thread | None:
        """The thread that already has all of the call's messages, if the call is only a repeated record."""
        has_new_response_id = call.reply and call.id and call.id not in self._kept
        if has_new_response_id and not self._session_id:  # Another rollout gave the same reply.
            return None
        thread = self._first_to_reach.get(context)
        if thread and self._may_belong(call, thread):
            return thread
        return None

    def _take_thread_to_extend(self, call: Call, request_contexts: list[int]) -> _Thread | None:
        """The longest thread that the request starts with. It no longer ends where it did, so it leaves that list."""
        for context in reversed(request_contexts):
            for thread in self._ending_in.get(context, ()):
                if self._may_belong(call, thread):
                    self._ending_in[context].remove(thread)
                    return thread
        return None

    def _may_belong(self, call: Call, thread: _Thread) -> bool:
        """Without a session id, different outcomes show different rollouts."""
        call_outcome = call.fields.get("outcome")
        thread_outcome = thread.fields.get("outcome")
        if self._session_id or not call_outcome or not thread_outcome:
            return True
        return str(call_outcome).lower() == str(thread_outcome).lower()

    def _turn_keys(self, messages: list[Json], gists: list[int]) -> list[int]:
        """For each message, a hash by which its copies in other threads are known.

        With a session id, a turn is known wherever it recurs, as after a compaction. Without one, it is known only
        after the same dialogue, though the system prompt may differ.
        """
        if self._session_id:
            return gists
        keys = []
        dialogue = 0
        for message, message_gist in zip(messages, gists, strict=True):
            if message["role"] not in PROMPT_ROLES:
                dialogue = _extended(dialogue, message_gist)
            keys.append(dialogue)
        return keys

    def _train_once(self, thread: _Thread, turn: Json, key: int, is_history: bool, is_whole: bool) -> None:
        """Have a turn trained in the context that produced it, and make any other copy context."""
        trained = self._trained.get(key)
        if is_history and trained and trained.thread is not thread:
            _fill(trained.message, turn)
            trained.thread.related.append(thread)
            thread.related.append(trained.thread)
        elif is_whole:
            self._trained[key] = _TrainedTurn(thread, turn)
            return
        turn["weight"] = 0
        reason = "repeated" if is_whole else "history not logged"
        self._counts[f"turns kept as context: {reason}"] += 1

    def sessions(self) -> Iterator[tuple[str, Json]]:
        """Each thread as a session, after the `FILE:LINE` of its first call."""
        if self._session_id and len(self._threads) > 1:
            self._counts["splits where the context changed"] += len(self._threads) - 1
        shared_fields = self._shared_fields()
        opted_out = self._opted_out_threads()
        for thread in self._threads:
            fields = shared_fields | thread.fields
            if thread in opted_out:
                fields[OPTED_OUT] = True
            if self._session_id and thread.calls > 1:  # An `id` among its fields is only that of its last request.
                fields["id"] = self._session_id
            else:
                fields["id"] = fields.get("id") or self._session_id or thread.default_id
            yield thread.where, fields | {"tools": thread.tools, "messages": thread.messages, JOINED: thread.calls}

    def _shared_fields(self) -> Json:
        """Under a session id, a user and an outcome hold for every thread, and several threads make a group."""
        if not self._session_id:
            return {}
        shared = {}
        for thread in self._threads:
            for key in ("user_id", "outcome"):
                if thread.fields.get(key):
                    shared[key] = thread.fields[key]
        if len(self._threads) > 1:
            shared["group"] = self._session_id
        return shared

    def _opted_out_threads(self) -> set[_Thread]:
        """An opt-out holds for all threads under a session id. Without one, it spreads to those that share a turn."""
        to_visit = [thread for thread in self._threads if thread.is_opted_out()]
        if to_visit and self._session_id:
            return set(self._threads)
        opted_out = set()
        while to_visit:
            thread = to_visit.pop()
            if thread not in opted_out:
                opted_out.add(thread)
                to_visit += thread.related
        return opted_out
