"""Where an argument's values come from, learned from the calls in a log that worked.

If `update_ticket` nearly always gets its `id` from a result of `find_ticket`, that tool is the argument's supplier.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rwx_lightning.sessions.schema import Function, Message, Session
from rwx_lightning.sessions.values import json_object

Argument = tuple[str, str]  # A tool's name, and the argument's.

SESSIONS_TO_LEARN_FROM = 10_000  # The first of a log. This bounds the time of a pass that runs on one core.

_WORD = re.compile(r"\w+")
_UNKNOWN_TOOL = ""  # The source of a result that answers no call.
_NEARLY_ALWAYS = 0.8
_MIN_CALLS = 2  # One match may be chance.
_SHORTEST_NUMBER = 3  # Digits. A shorter number turns up in any text.


def texts_of(value: Any) -> Iterator[str]:
    """The parts of an argument's value that can be looked for in a conversation."""
    if isinstance(value, list):
        for item in value:
            yield from texts_of(item)
    elif isinstance(value, str) and _WORD.search(value):
        yield value
    elif type(value) is int and len(str(value)) >= _SHORTEST_NUMBER:
        yield str(value)


class Told:
    """The words that a session has shown the agent so far, by who said them.

    The agent's own words are left out, and so are errors, which often repeat a value that the agent made up.
    """

    def __init__(self) -> None:
        self._by_people: set[str] = set()
        self._by_tool: dict[str, set[str]] = defaultdict(set)

    def hear(self, message: Message, call: Function | None = None) -> None:
        """Add a message's words. If it is a tool's result, `call` is the call that it answers."""
        if message.role == "assistant" or message.is_error:
            return
        words = _words(message.content or "")
        if message.role == "tool":
            tool = call.name if call else _UNKNOWN_TOOL
            self._by_tool[tool].update(words)
        else:
            self._by_people.update(words)

    def by_people(self, text: str) -> bool:
        return _words(text) <= self._by_people

    def tools_that_gave(self, text: str) -> list[str]:
        words = _words(text)
        return [tool for tool, given in self._by_tool.items() if words <= given]

    def holds(self, text: str) -> bool:
        """Whether the people, or any one tool, gave every word of the text."""
        if not _words(text):
            return False
        return self.by_people(text) or bool(self.tools_that_gave(text))

    def has_result_of(self, tool: str) -> bool:
        return tool in self._by_tool


def _words(text: str) -> set[str]:
    # In JSON text, the `n` of an escaped line break would run into the next word.
    return set(_WORD.findall(text.replace("\\n", " ").casefold()))


def replay(session: Session) -> Iterator[tuple[int, Message, Told]]:
    """Each message, with what the agent had been told before it. `Told` is one object, which goes on changing."""
    answered = {id(result): call.function for _, call, result in session.results() if call}
    told = Told()
    for index, message in enumerate(session.messages):
        yield index, message, told
        told.hear(message, answered.get(id(message)))


@dataclass
class _Tally:
    """Where the values of one argument came from."""

    values: int = 0
    copied: int = 0  # From anywhere in the conversation.
    by_tool: Counter[str] = field(default_factory=Counter)  # From a tool's result, and said by no person.

    def is_nearly_all(self, count: int) -> bool:
        return count >= max(_MIN_CALLS, _NEARLY_ALWAYS * self.values)


class Suppliers:
    """Counts where each argument's values come from. It keeps the names of tools and arguments, but no value."""

    def __init__(self, sessions: Iterable[Session] = ()) -> None:
        self._tallies: dict[Argument, _Tally] = defaultdict(_Tally)
        for session in sessions:
            self.learn(session)

    def learn(self, session: Session) -> None:
        worked = {id(call) for _, call, result in session.results() if not result.is_error}
        for _, message, told in replay(session):
            for call in message.tool_calls or []:
                if id(call) in worked:
                    self._count(call.function, told)

    def _count(self, call: Function, told: Told) -> None:
        arguments = json_object(call.arguments) or {}
        for argument, value in arguments.items():
            for text in texts_of(value):
                tally = self._tallies[call.name, argument]
                tally.values += 1
                if told.holds(text):
                    tally.copied += 1
                if not told.by_people(text):
                    tally.by_tool.update(told.tools_that_gave(text))

    def tool_for(self, tool: str, argument: str) -> str | None:
        """The tool whose results nearly always hold this argument's values."""
        tally = self._tallies.get((tool, argument), _Tally())
        for supplier, count in tally.by_tool.most_common():
            if supplier not in (tool, _UNKNOWN_TOOL) and tally.is_nearly_all(count):
                return supplier
        return None

    def copied(self) -> list[Argument]:
        """The arguments whose values nearly always come from the conversation."""
        return [argument for argument, tally in self._tallies.items() if tally.is_nearly_all(tally.copied)]
