"""A session's tokens as runs of one treatment, ready to be shown."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from rwx_lightning.routing.turns import Treatment
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Segment, Turn, shared_length


class Run(NamedTuple):
    kind: str  # A treatment, or `hint` or `note`, which are not tokens of the student's.
    pieces: tuple[str, ...]


def _hint_place(turn: Turn, shown: int) -> int:
    """Where the teacher's context parts from the student's or, if an earlier hint has done that, at its end."""
    place = len(turn.context) if turn.hinted_context is None else shared_length(turn.context, turn.hinted_context)
    return place if place >= shown else len(turn.context)


class Colouring:
    def __init__(self, tokenizer: Any) -> None:
        self._backend = tokenizer.backend_tokenizer
        self._anchor = self._backend.encode("a", add_special_tokens=False).ids
        self._is_control = np.zeros(self._backend.get_vocab_size(), bool)
        self._is_control[list(self._backend.get_added_tokens_decoder())] = True
        self._text = lru_cache(maxsize=None)(self._decode)
        self._pieces = lru_cache(maxsize=1024)(self._decode_each)

    def runs(self, session: Session, segments: list[Segment]) -> Iterator[Run]:
        shown: Tokens = np.empty(0, np.int32)
        for turn in (turn for segment in segments for turn in segment.turns):
            kept = shared_length(shown, turn.context)
            if kept < len(shown):
                yield Run("note", (f"The next turn sees the first {kept:,} tokens above, and then these.",))
            hint_at = _hint_place(turn, kept)
            yield from self._context(turn.context[kept:hint_at])
            if turn.teacher:
                yield Run("hint", (session.messages[turn.index].hint or "",))
            yield from self._context(turn.context[hint_at:])
            yield Run(Treatment.CORRECT if turn.teacher else Treatment.IMITATE, self._pieces(turn.targets.tobytes()))
            shown = turn.student.path[: turn.student.stop]

    def _context(self, tokens: Tokens) -> Iterator[Run]:
        """Cut at control tokens, so that a prompt shared by many sessions is decoded and stored once."""
        for start, stop in pairwise(np.unique([0, *np.flatnonzero(self._is_control[tokens]), len(tokens)])):
            yield Run(Treatment.CONTEXT, self._pieces(tokens[start:stop].tobytes()))

    def _decode(self, *tokens: int) -> str:
        """After another token, since some decoders drop a leading space."""
        text: str = self._backend.decode([*self._anchor, *tokens], skip_special_tokens=False)
        return text.partition("a")[2]

    def _decode_each(self, packed: bytes) -> tuple[str, ...]:
        tokens = np.frombuffer(packed, np.int32).tolist()
        pieces = tuple(map(self._text, tokens))
        if "\ufffd" not in "".join(pieces):
            return pieces
        # Tokens that hold parts of a character are shown as one.
        groups = groupby(tokens, key=lambda token: "\ufffd" in self._text(token))
        return tuple(
            text for split, run in groups for text in ([self._decode(*run)] if split else map(self._text, run))
        )
