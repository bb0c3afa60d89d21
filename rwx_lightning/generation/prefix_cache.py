"""Which tokens' keys and values are kept, and where. The tensors themselves are in `cached_pass.py`.

The kept tokens form a prefix tree, and each has a numbered slot. A text finds its longest kept start by walking down
the tree. So sessions share their system prompt, and a session's next turn finds its earlier ones, with no bookkeeping
by the caller. When the slots run out, those that were used longest ago are given up.
"""

from typing import NamedTuple

import numpy as np

from rwx_lightning.batching.plan import Indices
from rwx_lightning.tokenizing.encoder import Tokens

_ROOT = -1  # In place of the slot before a text's first token.
_NEVER = -1  # When a slot that is still empty was last used.


class Edge(NamedTuple):
    """What a slot holds: a token, after the one in another slot."""

    parent: int
    token: int


class PrefixCache:
    """Gives out slots. A path is the slots of a text's tokens, in order."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.depths = np.zeros(capacity, np.int64)  # The position of each slot's token in its text.
        self._slots: dict[Edge, int] = {}
        self._edges: list[Edge | None] = [None] * capacity
        self._last_used = np.full(capacity, _NEVER)
        self._pass_number = 0
        self._spare: list[int] = []  # Slots to give out in this pass, with the best last.

    def begin_pass(self) -> None:
        self._pass_number += 1
        self._spare = []

    def find(self, tokens: Tokens, start: Indices | None = None) -> Indices:
        """The path of the longest start of `tokens` that is kept. `start` is a path that is known to begin it."""
        if start is None:
            start = np.empty(0, np.int64)
        slot = int(start[-1]) if len(start) else _ROOT
        further = []
        for token in tokens[len(start) :].tolist():
            child = self._slots.get(Edge(slot, token))
            if child is None:
                break
            slot = child
            further.append(slot)
        return np.concatenate([start, np.array(further, np.int64)])

    def is_intact(self, path: Indices) -> bool:
        """Whether a path of the previous pass still holds its tokens.

        A slot is given up only after all those below it, so the last one tells. If this pass has used that one, it may
        have been given to another token.
        """
        return bool(self._last_used[path[-1]] == self._pass_number - 1)

    def has_room(self, path: Indices, added: int) -> bool:
        """Whether this pass can use `path` and that many new slots, beside those that it already uses."""
        is_free = self._last_used < self._pass_number
        return bool(np.count_nonzero(is_free) - np.count_nonzero(is_free[path]) >= added)

    def extend(self, path: Indices, tokens: Tokens) -> Indices:
        """Use `path` in this pass, and give slots to the tokens that follow it. The pass must then fill those."""
        self._last_used[path] = self._pass_number
        slot = int(path[-1]) if len(path) else _ROOT
        added = []
        for depth, token in enumerate(tokens.tolist(), start=len(path)):
            edge = Edge(slot, token)
            slot = self._emptied_slot()
            self._slots[edge] = slot
            self._edges[slot] = edge
            self._last_used[slot] = self._pass_number
            self.depths[slot] = depth
            added.append(slot)
        return np.concatenate([path, np.array(added, np.int64)])

    def _emptied_slot(self) -> int:
        if not self._spare:
            # A path is always used whole, so this order gives up a token before any of its ancestors.
            oldest_and_deepest_first = np.lexsort((-self.depths, self._last_used))
            self._spare = oldest_and_deepest_first[::-1].tolist()
        slot = self._spare.pop()
        while self._last_used[slot] == self._pass_number:
            slot = self._spare.pop()
        if edge := self._edges[slot]:
            del self._slots[edge]
        return slot
