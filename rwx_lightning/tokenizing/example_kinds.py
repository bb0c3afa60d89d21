"""The kinds of training example that a sessions file can be read as: recorded sessions, or preference pairs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rwx_lightning.errors import InputError
from rwx_lightning.routing.pairs import sides, trainable_pairs
from rwx_lightning.routing.turns import trainable_sessions
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.training import DataSettings
from rwx_lightning.tokenizing.paths import Segment
from rwx_lightning.tokenizing.segments import SessionTokenizer

Located = tuple[str, Session]  # A session after its `FILE:LINE`.


@dataclass(frozen=True)
class ExampleKind(ABC):
    """All that preparing the data needs to know about one kind of training example."""

    data: DataSettings

    heading: ClassVar[str]  # What the terminal calls these examples.
    description: ClassVar[str]  # Completes "add ...", in the error for a file with nothing to train on.
    why_no_segments: ClassVar[str]  # The reason under which an example is counted if `tokenize` gives nothing.

    @abstractmethod
    def qualifying(self, sessions: Iterable[Located], left_out: Counter[str], strict: bool) -> Iterator[Located]:
        """Yield the sessions that are examples of this kind, and count the others in `left_out` by reason.

        If `strict`, a session that lacks a label which this kind needs is refused instead.
        """

    def why_not_qualifying(self, where: str, session: Session) -> str | None:
        """The reason under which `qualifying` counts a session, or None if it is an example."""
        left_out: Counter[str] = Counter()
        if list(self.qualifying([(where, session)], left_out, strict=False)):
            return None
        (reason,) = left_out
        return reason

    @abstractmethod
    def conversations(self, session: Session) -> Sequence[Session]:
        """What the chat template must be able to show of an example."""

    @abstractmethod
    def tokenize(self, session: Session, tokenizer: SessionTokenizer) -> list[Segment]:
        """The example's segments, or none if nothing of it can be trained on."""

    @abstractmethod
    def about_long_turns(self) -> str:
        """Completes the warning that some turns end past the length limit."""


@dataclass(frozen=True)
class RecordedSessions(ExampleKind):
    """Sessions whose good turns are imitated and whose mistakes are corrected."""

    heading = "Sessions"
    description = "a successful session or a flagged turn with a hint"
    why_no_segments = "no turn within data.max_length"

    def qualifying(self, sessions: Iterable[Located], left_out: Counter[str], strict: bool) -> Iterator[Located]:
        if strict and not self.data.default_outcome:
            sessions = self._requiring_outcomes(sessions)
        return trainable_sessions(sessions, self.data.default_outcome, left_out)

    def conversations(self, session: Session) -> Sequence[Session]:
        return [session]

    def tokenize(self, session: Session, tokenizer: SessionTokenizer) -> list[Segment]:
        return tokenizer.segments(session)

    def about_long_turns(self) -> str:
        if self.data.long == "drop":
            return "; data.long=window trains them"
        return " even in a window"

    @staticmethod
    def _requiring_outcomes(sessions: Iterable[Located]) -> Iterator[Located]:
        for where, session in sessions:
            if not (session.outcome or session.opted_out):
                raise InputError(
                    f"{where}: the session has no `outcome`; add success, failure or incomplete, "
                    "or set data.default_outcome."
                )
            yield where, session


@dataclass(frozen=True)
class PreferencePairs(ExampleKind):
    """Sessions that fork into a chosen and a rejected ending."""

    heading = "Pairs"
    description = "a preference pair"
    why_no_segments = "past data.max_length, or with sides that the template shows alike"

    def __post_init__(self) -> None:
        if self.data.long == "window":
            raise InputError("data.long: a pair is scored with its whole prompt; use drop.")

    def qualifying(self, sessions: Iterable[Located], left_out: Counter[str], strict: bool) -> Iterator[Located]:
        return trainable_pairs(sessions, left_out)

    def conversations(self, session: Session) -> Sequence[Session]:
        return sides(session)

    def tokenize(self, session: Session, tokenizer: SessionTokenizer) -> list[Segment]:
        """Both sides as one segment. A pair is scored whole or not at all."""
        lost_before = tokenizer.turns_lost
        segments_by_side = [tokenizer.segments(side) for side in sides(session)]
        if tokenizer.turns_lost > lost_before:
            return []
        (chosen,), (rejected,) = segments_by_side  # With no windows, a side is one segment.
        if np.array_equal(chosen.turns[-1].student.path, rejected.turns[-1].student.path):
            return []  # They differ only in what the template hides.
        rejected_turns = [replace(turn, is_rejected=True) for turn in rejected.turns]
        return [Segment(session.id, chosen.turns + rejected_turns)]

    def about_long_turns(self) -> str:
        return ", and their pairs with them"
