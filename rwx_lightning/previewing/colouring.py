"""A session's tokens as runs of one treatment, ready to be shown."""

from collections import deque
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from rwx_lightning.previewing.kept import KeptSession, LostTurn
from rwx_lightning.previewing.recipe import Recipe
from rwx_lightning.routing.turns import Treatment
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Turn, shared_length

# The kinds of run that are not tokens of the student's.
HINT = "hint"
NOTE = "note"
CUT = "cut"

_ANCHOR = "a"  # Tokens are decoded after this text, since some decoders drop a leading space.
_PARTIAL_CHARACTER = "\ufffd"  # What a token decodes to if it holds only some of a character's bytes.
_CACHED_RUNS = 1024
_SHOWN_OF_A_LOST_TURN = 300  # In characters.


class Run(NamedTuple):
    """A stretch of text that is shown in one colour."""

    kind: str  # A `Recipe`'s label, `Treatment.CONTEXT`, `HINT`, `NOTE` or `CUT`.
    pieces: tuple[str, ...]  # The text of each token.


def _lost_run(lost: LostTurn) -> Run:
    """The turn has no tokens, so the start of its text stands for it."""
    calls = [f"{call.function.name} {call.function.arguments}" for call in lost.message.tool_calls or []]
    said = " ".join([lost.message.content or "", *calls]).strip()
    if len(said) > _SHOWN_OF_A_LOST_TURN:
        said = said[:_SHOWN_OF_A_LOST_TURN] + " [...]"
    return Run(CUT, (f"Not trained, as {lost.reason}: {said}",))


def _hint_place(turn: Turn, already_shown: int) -> int:
    """Where the teacher's context parts from the student's or, if an earlier hint has done that, at its end."""
    if turn.hinted_context is not None:
        parting = shared_length(turn.context, turn.hinted_context)
        if parting >= already_shown:
            return parting
    return len(turn.context)


class Colouring:
    """Decodes a session's stored tokens one by one, and labels each with what training does with it."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, recipe: Recipe) -> None:
        self._recipe = recipe
        self._backend = tokenizer.backend_tokenizer
        self._anchor = self._backend.encode(_ANCHOR, add_special_tokens=False).ids
        self._is_control = np.zeros(self._backend.get_vocab_size(), bool)
        self._is_control[list(self._backend.get_added_tokens_decoder())] = True
        self._token_text = cache(self._decode)
        self._cached_pieces = lru_cache(_CACHED_RUNS)(self._decode_each)

    def runs(self, session: KeptSession) -> Iterator[Run]:
        """Each turn adds only what its context does not share with the turn before."""
        previous_path: Tokens = np.empty(0, np.int32)
        lost = deque(session.lost)
        for turn in session.turns:
            while lost and lost[0].place < turn.index:
                yield _lost_run(lost.popleft())
            kept = shared_length(previous_path, turn.context)
            if kept < len(previous_path):
                yield Run(NOTE, (f"The next turn sees the first {kept:,} tokens above, and then these.",))
            hint_at = _hint_place(turn, kept)
            yield from self._context(turn.context[kept:hint_at])
            if turn.teacher:
                yield Run(HINT, (session.message_of(turn).hint or "",))
            yield from self._context(turn.context[hint_at:])
            yield self._run(self._recipe.label(turn), turn.targets)
            previous_path = turn.student.path[: turn.student.stop]
        yield from map(_lost_run, lost)
        if not session.turns:
            yield Run(NOTE, (f"Nothing in this session is trained, as {self._recipe.what_is_off}.",))

    def _context(self, tokens: Tokens) -> Iterator[Run]:
        """Cut at control tokens, so that a prompt shared by many sessions is decoded and stored once."""
        control_places = np.flatnonzero(self._is_control[tokens])
        cuts = np.unique([0, *control_places, len(tokens)])
        for start, stop in pairwise(cuts):
            yield self._run(Treatment.CONTEXT, tokens[start:stop])

    def _run(self, kind: str, tokens: Tokens) -> Run:
        return Run(kind, self._cached_pieces(tokens.tobytes()))  # Bytes can be a cache's key.

    def _decode(self, *tokens: int) -> str:
        text: str = self._backend.decode([*self._anchor, *tokens], skip_special_tokens=False)
        _, _, after_anchor = text.partition(_ANCHOR)
        return after_anchor

    def _decode_each(self, packed: bytes) -> tuple[str, ...]:
        tokens = np.frombuffer(packed, np.int32).tolist()
        pieces = tuple(map(self._token_text, tokens))
        if _PARTIAL_CHARACTER not in "".join(pieces):
            return pieces
        # Tokens that hold parts of a character are shown as one.
        whole_pieces = []
        for are_partial, group in groupby(tokens, key=lambda token: _PARTIAL_CHARACTER in self._token_text(token)):
            if are_partial:
                whole_pieces.append(self._decode(*group))
            else:
                whole_pieces += map(self._token_text, group)
        return tuple(whole_pieces)
