"""Turns as tokens. A path is a run of token ids, and a turn is a span of one; turns that extend a path share it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rwx_lightning.tokenizing.encoder import Tokens, joined


@dataclass(frozen=True, eq=False)
class Span:
    """Target tokens `path[start:stop]`, predicted from everything before them."""

    path: Tokens
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Turn:
    """A turn that carries a loss. It is corrected if it has a teacher, and imitated if not."""

    student: Span
    teacher: Span | None = None
    faulty: range = range(0)  # Which of a corrected turn's targets are the mistake, for the gate and the metrics.
    index: int = 0  # Of its message in the session.
    is_rejected: bool = False  # Whether it is on the rejected side of a preference pair.

    @property
    def targets(self) -> Tokens:
        return self.student.path[self.student.start : self.student.stop]

    @property
    def context(self) -> Tokens:
        return self.student.path[: self.student.start]

    @property
    def hinted_context(self) -> Tokens | None:
        if self.teacher is None:
            return None
        return self.teacher.path[: self.teacher.start]


class Segment(NamedTuple):
    """The turns of a session that share one history. Only a session past the length limit has several."""

    session_id: str
    turns: list[Turn]

    @property
    def student_spans(self) -> list[Span]:
        return [turn.student for turn in self.turns]

    @property
    def teacher_spans(self) -> list[Span]:
        return [turn.teacher for turn in self.turns if turn.teacher]


# A rank with nothing to learn scores this at weight zero, because the others wait for its passes and its gradient.
FILLER = Segment("", [Turn(Span(np.zeros(3, np.int32), start=1, stop=3))])


def turns_in(segments: Iterable[Segment]) -> list[Turn]:
    turns = []
    for segment in segments:
        turns += segment.turns
    return turns


def target_tokens(turns: Sequence[Turn]) -> Tokens:
    return joined(turn.targets for turn in turns)


def inputs_of(spans: Sequence[Span]) -> dict[int, Tokens]:
    """What the model must read to predict `spans`: each path, by its `id`, up to its last target."""
    inputs = {}
    for span in sorted(spans, key=lambda span: span.stop):  # Of the spans on one path, the longest is kept.
        inputs[id(span.path)] = span.path[: span.stop - 1]
    return inputs


def shared_length(first: Tokens, second: Tokens) -> int:
    """The length of the prefix that two paths share."""
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    if not differs.any():
        return length
    return int(differs.argmax())


def shared_with_previous(paths: Sequence[Tokens]) -> list[int]:
    """The length of the prefix that each path shares with the one before it, which is 0 for the first."""
    if not paths:
        return []
    return [0] + [shared_length(previous, path) for previous, path in pairwise(paths)]


class _Place(NamedTuple):
    """A span whose path may yet be replaced by a longer one."""

    path_number: int
    start: int
    stop: int


class PathCollector:
    """Gathers a session's turns in order, so that those which extend one another end up on one array."""

    def __init__(self) -> None:
        self._paths: list[Tokens] = []
        self._places: dict[int, _Place] = {}

    def add(self, turn: int, path: Tokens, start: int) -> None:
        """The turn's targets are `path[start:]`."""
        extends_last = self._paths and shared_length(self._paths[-1], path) == len(self._paths[-1])
        if extends_last:
            self._paths[-1] = path
        else:
            self._paths.append(path)
        self._places[turn] = _Place(len(self._paths) - 1, start, len(path))

    def spans(self) -> dict[int, Span]:
        return {turn: Span(self._paths[at.path_number], at.start, at.stop) for turn, at in self._places.items()}
