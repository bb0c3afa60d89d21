"""A short history that a chat template should treat as it does a long one:

    opening messages   witnesses   an exchange that ends in BORDER   the last few exchanges

An exchange is a turn with the messages that follow it. The witnesses stand for all that is left out: if the template
rewrites any of that, it should rewrite one of them too. They are the latest exchange of each shape, and the latest
with each text or call id that comes again after the border. Mistral's templates, for one, show the tools before
every request that equals the last.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from rwx_lightning.tokenizing.encoder import MARK
from rwx_lightning.tokenizing.examples import ChatMessage

BORDER = f"{MARK}border"

_Shape = frozenset[tuple[str, str]]


class Abridgement(NamedTuple):
    """A history is `lead`, and then the session's messages from `start`. With no `lead`, nothing is left out."""

    lead: list[ChatMessage]  # Its last message ends in the border.
    start: int


def _shape(exchange: list[ChatMessage]) -> _Shape:
    """Which roles an exchange has, and which fields they fill."""
    return frozenset((message["role"], field) for message in exchange for field, value in message.items() if value)


def _values(messages: Iterable[ChatMessage]) -> set[str]:
    """What a template may compare from one message to another."""
    values = set()
    for message in messages:
        values |= {message["content"], message.get("tool_call_id", "")}
        values |= {call["id"] for call in message.get("tool_calls", [])}
    return values - {""}


class Abridger:
    """Abridges the histories of one session."""

    def __init__(self, messages: list[ChatMessage]) -> None:
        self._messages = messages
        self._starts = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        self._exchanges = [messages[start:stop] for start, stop in pairwise(self._starts)]
        # The numbers of the exchanges that have each shape, and each value.
        self._by_shape: dict[_Shape, list[int]] = defaultdict(list)
        self._by_value: dict[str, list[int]] = defaultdict(list)
        for number, exchange in enumerate(self._exchanges):
            self._by_shape[_shape(exchange)].append(number)
            for value in _values(exchange):
                self._by_value[value].append(number)

    def abridged(self, first_turn: int, last_turn: int, reach: int) -> Abridgement:
        """For the turns from the first to the last, with the border `reach` exchanges before the first."""
        first_exchange = bisect_left(self._starts, first_turn) - reach
        if first_exchange <= 1:
            return Abridgement(lead=[], start=0)
        start = self._starts[first_exchange]

        alike = [self._by_value[value] for value in _values(self._messages[start : last_turn + 1])]
        witnesses = set()
        for numbers in (*self._by_shape.values(), *alike):
            if earlier := bisect_left(numbers, first_exchange):
                witnesses.add(numbers[earlier - 1])

        lead = self._messages[: self._starts[0]]
        # The border changes a message, so it goes in an exchange of its own, even if a witness is the same one.
        for number in (*sorted(witnesses), first_exchange - 1):
            lead += self._exchanges[number]
        lead[-1] = lead[-1] | {"content": lead[-1]["content"] + BORDER}
        return Abridgement(lead, start)
