"""Turns as tokens. A path is a run of token ids, and a turn is a span of one; turns that extend a path share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rwx_lightning.tokenizing.encoder import Tokens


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
    is_rejected: bool = False  # On that side of a preference pair.

    @property
    def targets(self) -> Tokens:
        return self.student.path[self.student.start : self.student.stop]

    @property
    def context(self) -> Tokens:
        return self.student.path[: self.student.start]

    @property
    def hinted_context(self) -> Tokens | None:
        return self.teacher.path[: self.teacher.start] if self.teacher else None


class Segment(NamedTuple):
    """The turns of a session that share one history. Only a session past the length limit has several."""

    session_id: str
    turns: list[Turn]


# A rank with nothing to learn scores this at weight zero, because the others wait for its passes and its gradient.
FILLER = Segment("", [Turn(Span(np.zeros(3, np.int32), 1, 3))])


def shared_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


class PathCollector:
    """Gathers spans in order, so that those which extend one another end up on one array."""

    def __init__(self) -> None:
        self._paths: list[Tokens] = []
        self._spans: list[tuple[int, int, int]] = []

    def add(self, path: Tokens, start: int) -> None:
        if self._paths and shared_length(self._paths[-1], path) == len(self._paths[-1]):
            self._paths.pop()
        self._spans.append((len(self._paths), start, len(path)))
        self._paths.append(path)

    def spans(self) -> list[Span]:
        return [Span(self._paths[index], start, stop) for index, start, stop in self._spans]


def inputs_of(spans: Sequence[Span]) -> dict[int, Tokens]:
    """What the model must read to predict `spans`: each path, by its `id`, up to its last target."""
    return {id(span.path): span.path[: span.stop - 1] for span in sorted(spans, key=lambda span: span.stop)}


def target_tokens(turns: Sequence[Turn]) -> Tokens:
    return np.concatenate([np.empty(0, np.int32), *(turn.targets for turn in turns)])
