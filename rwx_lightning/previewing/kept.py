"""A stored session as a run sees it: the turns that carry a loss, those that are lost, and its side of the split."""

from collections.abc import Sequence
from typing import NamedTuple

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.batching.split import ALSO_IN_VALIDATION, KNOWN_TO_THE_MODEL
from rwx_lightning.previewing.recipe import Recipe
from rwx_lightning.routing.turns import trained_turns
from rwx_lightning.sessions.schema import Message, Session
from rwx_lightning.tokenizing.paths import Segment, Turn, turns_in

HELD_OUT = "held out"


class LostTurn(NamedTuple):
    """A turn that calls for a loss, and has no tokens in the store."""

    place: int  # The index of its message.
    message: Message
    reason: str  # Completes "not trained, as ...".


class KeptSession(NamedTuple):
    """A session of the store, with only the turns that the run's loss learns from."""

    session: Session
    sides: Sequence[Session]  # The session alone, or a pair's chosen and rejected side.
    segments: list[Segment]
    lost: list[LostTurn]
    length: int  # In tokens, up to the last stored turn.
    why_not_trained_on: str | None  # `HELD_OUT`, or why it is on neither side of the split.

    @property
    def turns(self) -> list[Turn]:
        return turns_in(self.segments)

    @property
    def is_trained_on(self) -> bool:
        return self.why_not_trained_on is None

    def message_of(self, turn: Turn) -> Message:
        side = self.sides[1] if turn.is_rejected else self.sides[0]
        return side.messages[turn.index]


class KeptSessions:
    """Reads the store's sessions under a recipe."""

    def __init__(self, data: SessionDataModule, recipe: Recipe) -> None:
        self._data = data
        self._recipe = recipe
        self._tokenizer = data.preparation.session_tokenizer(data.report.template)
        self._trained_on = set(data.train_sessions.tolist())
        self._held_out = set(data.val_sessions.tolist())

    def read(self, row: int, session: Session) -> KeptSession:
        stored = self._data.store.segments(row)
        sides = self._data.example_kind.conversations(session)
        segments = []
        for segment in stored:
            if turns := [turn for turn in segment.turns if self._recipe.trains(turn)]:
                segments.append(Segment(segment.session_id, turns))
        stored_turns = turns_in(stored)
        return KeptSession(
            session,
            sides,
            segments,
            lost=self._lost_turns(sides[0], stored_turns),
            length=max(turn.student.stop for turn in stored_turns),
            why_not_trained_on=self._why_not_trained_on(row),
        )

    def _lost_turns(self, session: Session, stored_turns: list[Turn]) -> list[LostTurn]:
        missing = sorted(trained_turns(session).keys() - {turn.index for turn in stored_turns})
        if not missing:
            return []
        shown_length = self._tokenizer.shown_length(session)
        lost = []
        for index in missing:
            reason = f"it ends past data.max_length={self._data.max_length:,}"
            if index >= shown_length:
                reason = "the chat template cannot show an earlier message"
            lost.append(LostTurn(index, session.messages[index], reason))
        return lost

    def _why_not_trained_on(self, row: int) -> str | None:
        if row in self._trained_on:
            return None
        if row in self._held_out:
            return HELD_OUT
        rows_of_data_path = sum(self._data.report.source_sizes[: len(self._data.settings.paths)])
        reason = ALSO_IN_VALIDATION if row < rows_of_data_path else KNOWN_TO_THE_MODEL
        return f"left out, as a session {reason}"
