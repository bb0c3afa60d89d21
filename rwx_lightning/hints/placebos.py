"""A placebo is another session's hint. It shows how much of a hint's effect any hint at all would have."""

import random
from typing import NamedTuple

_CANDIDATES = 20  # How many hints are drawn for each placebo.


class _Offer(NamedTuple):
    """A hint that may serve other sessions as a placebo."""

    session_id: str
    hint: str


class Placebos:
    """A log's hints, to draw placebos from."""

    def __init__(self, seed: int) -> None:
        self._offers: list[_Offer] = []
        self._random = random.Random(seed)

    def __len__(self) -> int:
        return len(self._offers)

    def add(self, session_id: str, hint: str) -> None:
        self._offers.append(_Offer(session_id, hint))

    def draw(self, session_id: str, wordings: list[str]) -> str | None:
        """A placebo for a turn with these wordings, if there is one.

        Rules give many sessions much the same hint, so the least alike of a few is taken.
        """
        drawn = self._random.sample(self._offers, min(len(self._offers), _CANDIDATES))
        candidates = [offer.hint for offer in drawn if offer.session_id != session_id and offer.hint not in wordings]
        turns_words = set(" ".join(wordings).lower().split())

        def likeness(hint: str) -> float:
            words = hint.lower().split()
            return len(turns_words.intersection(words)) / len(words)

        return min(candidates, key=likeness, default=None)
