"""Learn a failed call's fix from the session itself: from the next call of that tool that worked.

A call that worked need not be a fix. It may be the next task, or follow a change of the user's mind. Each condition
here rules out one such case, because a wrong hint does more harm than none.
"""

from bisect import bisect
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Any, NamedTuple

from rwx_lightning.sessions.schema import PROMPT_ROLES, Session
from rwx_lightning.sessions.values import as_list, json_object
from rwx_lightning.tool_calls.faults import OTHER, REPEATED, CheckedCall, worked
from rwx_lightning.tool_calls.look_ups import UNKNOWN_ID, skipped_look_up
from rwx_lightning.tool_calls.places import Place, is_written_in, leaves, name_of
from rwx_lightning.tool_calls.toolbox import Fault, dumped, quote_ending, quote_value

RECOVERED = "fixed by a later call"

_ABSENT: Any = object()  # The value of an argument that a call does not have.
_LONGEST_FIX = 300  # Characters. A longer fix is a rewrite, and not one choice.
_LOOK_BACK = 200_000  # Characters. This bounds the time that a failure takes, however long its session.
_RESPELLING = 0.6  # From this similarity, a value is another's misspelling.


class _Change(NamedTuple):
    """A value in which the call that worked differs from the one that failed."""

    place: Place
    old: Any
    new: Any


class _Earlier:
    """The text of a session's messages in some roles, which can be searched as far as any turn."""

    def __init__(self, session: Session, *roles: str) -> None:
        texts = []
        for message in session.messages:
            text = message.content if message.role in roles else None
            texts.append((text or "").replace("\\n", " ") + "\n")  # In JSON, that `n` would join the next word.
        self._text = "".join(texts)
        self._starts = [0, *accumulate(map(len, texts))]

    def holds(self, value: Any, turn: int) -> bool:
        stop = self._starts[turn]
        start = max(0, stop - _LOOK_BACK)
        return is_written_in(value, self._text[start:stop])


class Recoveries:
    """What one session's later calls show of its failed ones."""

    def __init__(self, session: Session, calls: list[CheckedCall]) -> None:
        self._messages = session.messages
        self._user_turns = [index for index, message in enumerate(session.messages) if message.role == "user"]
        self._working_by_tool: dict[str, list[CheckedCall]] = {}
        for call in calls:
            if call.result is not None and worked(session.messages[call.result]):
                self._working_by_tool.setdefault(call.call.name, []).append(call)
        self._shown = _Earlier(session, *PROMPT_ROLES, "user", "tool")
        self._asked = _Earlier(session, "user")

    def fault(self, failed: CheckedCall) -> Fault | None:
        """A better account of the failure than `failed.faults`, if the session gives one."""
        if failed.kind in (OTHER, REPEATED):
            return self._changed_value(failed)
        if failed.kind == UNKNOWN_ID:
            return self._late_look_up(failed)
        return None

    def changed_places(self, failed: CheckedCall) -> list[Place]:
        """The failed call's values that the retry replaced or left out, whether or not a hint may say so."""
        return [change.place for change in self._changes(failed) if change.old is not _ABSENT]

    def _changes(self, failed: CheckedCall) -> list[_Change]:
        """How the retry differs, in the order of the failed call. Only a change to one argument shows the cause."""
        retry = self._retry(failed)
        if retry is None:
            return []
        # What the agent does once the user has spoken may rest on their new words, or on their consent.
        if bisect(self._user_turns, failed.turn) != bisect(self._user_turns, retry.turn):
            return []
        old = json_object(failed.call.arguments)
        new = json_object(retry.call.arguments)
        if not old or new is None:
            return []
        changed = [name for name in old | new if old.get(name, _ABSENT) != new.get(name, _ABSENT)]
        if len(changed) != 1:
            return []
        (name,) = changed
        changes = list(_differences((name,), old.get(name, _ABSENT), new.get(name, _ABSENT)))
        # The first argument says what a call is about, so another value there is another task.
        if name == next(iter(old)) and not all(self._is_respelling(change, failed.turn) for change in changes):
            return []
        return changes

    def _retry(self, failed: CheckedCall) -> CheckedCall | None:
        """The tool's next call that worked. One in the same turn was written before the error, and does not count."""
        working = self._working_by_tool.get(failed.call.name, [])
        position = bisect(working, failed.turn, key=lambda call: call.turn)
        if position == len(working):
            return None
        return working[position]

    def _late_look_up(self, failed: CheckedCall) -> Fault | None:
        """Several tools may return an id. If the agent got the right one from a tool new to it, it had skipped that."""
        argument = failed.faults[0].argument
        retry = self._retry(failed)
        if retry is None or argument is None:
            return None
        ids = as_list((json_object(retry.call.arguments) or {}).get(argument))
        for tool, working in self._working_by_tool.items():
            first = working[0]
            if not failed.turn < first.turn < retry.turn:
                continue
            assert first.result is not None
            returned = self._messages[first.result].content or ""
            if ids and all(is_written_in(value, returned) for value in ids):
                return skipped_look_up(failed.call, argument, tool)
        return None

    def _changed_value(self, failed: CheckedCall) -> Fault | None:
        """The hint that the retry gives, if the agent could have made that fix before it saw the error."""
        changes = self._changes(failed)
        if not changes or any(change.new is _ABSENT for change in changes):
            return None
        fix = " and ".join(f"{name_of(change.place)} to {dumped(change.new)}" for change in changes)
        if len(fix) > _LONGEST_FIX:
            return None
        if not all(self._could_have_made(change, failed.turn) for change in changes):
            return None

        tool = failed.call.name
        hints = f"In the {tool} call, set {fix}.", f"Call {tool} now, and set {fix}."
        arguments = json_object(failed.call.arguments) or {}
        first = changes[0]
        if first.old is _ABSENT:
            return Fault(RECOVERED, hints, quote_ending(arguments, ()))
        return Fault(RECOVERED, hints, quote_value(arguments, first.place))

    def _is_respelling(self, change: _Change, turn: int) -> bool:
        """Whether the old value is a garbled form of the new, and not a thing of its own in the conversation."""
        if not (isinstance(change.old, str) and isinstance(change.new, str)):
            return False
        if max(len(change.old), len(change.new)) > _LONGEST_FIX or self._shown.holds(change.old, turn):
            return False
        return SequenceMatcher(a=change.old.casefold(), b=change.new.casefold()).ratio() >= _RESPELLING

    def _could_have_made(self, change: _Change, turn: int) -> bool:
        old_values = _values(change.old)
        new_values = _values(change.new)
        brought = [value for value in new_values if value not in old_values]
        dropped = [value for value in old_values if value not in new_values]
        if not brought:  # Asking for less may work, but it gives up a part of the task.
            return False
        if any(self._asked.holds(value, turn) for value in dropped):  # The failed call did as the user said.
            return False
        return all(self._shown.holds(value, turn) for value in brought)


def _differences(place: Place, old: Any, new: Any) -> Iterator[_Change]:
    """The smallest values that differ. A list or an object whose shape has changed is one value."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from _differences((*place, key), old[key], new[key])
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _differences((*place, index), old_item, new_item)
    elif old != new:
        yield _Change(place, old, new)


def _values(value: Any) -> list[Any]:
    if value is _ABSENT:
        return []
    return [leaf for _, leaf in leaves(value)]
