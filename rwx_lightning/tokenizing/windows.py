"""Cover the turns that end past the length limit with windows: the head of the session, then a recent stretch of it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rwx_lightning.doubling import first_failing
from rwx_lightning.tokenizing.examples import ChatMessage


class Window(NamedTuple):
    """A session without its messages from `head` up to `start`."""

    head: int  # How many opening messages it keeps: those through the first request.
    start: int  # Where its recent stretch begins.

    def cut(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        return messages[: self.head] + messages[self.start :]

    def place_of(self, index: int) -> int:
        """Where a message of the recent stretch is in the window, given its index in the session."""
        return self.head + index - self.start


class WindowPlanner:
    """Chooses the windows of one session.

    `length(window, turn)` gives the tokens of a turn and its context in a window. Past `limit` it need not be exact.
    """

    def __init__(self, messages: list[ChatMessage], limit: int, length: Callable[[Window, int], int]) -> None:
        self._limit = limit
        self._length = length
        roles = [message["role"] for message in messages]
        self._head = roles.index("user") + 1 if "user" in roles else 1
        # A stretch starts at an assistant turn, which keeps calls with their results and roles alternating.
        self._starts = [index for index in range(self._head, len(roles)) if roles[index] == "assistant"]

    def cover(self, turns: list[int]) -> Iterator[tuple[Window, list[int]]]:
        """Each window with the turns that it trains. A turn that fits no window is left out."""
        if not self._starts:
            return
        waiting = [turn for turn in turns if turn > self._starts[0]]
        while waiting:
            # The shortest stretch that holds what the first turn replied to starts at the turn before it.
            earlier_starts = self._starts[: bisect_left(self._starts, waiting[0])]
            taken = self._turns_to_take(Window(self._head, earlier_starts[-1]), waiting)
            if taken:
                yield self._widest_window(earlier_starts, last_turn=taken[-1]), taken
                del waiting[: len(taken)]
            else:
                del waiting[0]

    def _turns_to_take(self, shortest: Window, waiting: list[int]) -> list[int]:
        """After the first, turns fill at most half of the room that is left, so that each has recent history."""
        first_length = self._length(shortest, waiting[0])
        if first_length > self._limit:
            return []
        halfway = (first_length + self._limit) // 2
        count = first_failing(lambda number: self._length(shortest, waiting[number]) <= halfway, len(waiting))
        return waiting[:count]

    def _widest_window(self, starts: list[int], last_turn: int) -> Window:
        """The window with the earliest of `starts` at which `last_turn` still fits. The latest is known to."""

        def window(steps_back: int) -> Window:
            return Window(self._head, starts[-1 - steps_back])

        too_far = first_failing(lambda steps: self._length(window(steps), last_turn) <= self._limit, len(starts))
        return window(too_far - 1)
