"""The turns of one forward and backward pass, as the student's tree and the teacher's.

Shapes: T targets, K of them corrected; M tokens in the teacher's tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree, build_tree, tree_size
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Segment, Turn, shared_length, target_tokens, turns_in

NOT_BORROWED = -1  # In `MicroBatch.borrowed_from`, a token that the teacher computes itself.


@dataclass(frozen=True)
class MicroBatch:
    """The turns of one forward and backward pass."""

    segments: Sequence[Segment]
    targets: Tokens  # [T]
    student: Tree
    teacher: Tree | None  # None if no turn is corrected.
    borrowed_from: Indices  # [M] The student's token with the same history, or `NOT_BORROWED`.
    kl_mask: NDArray[np.bool_]  # [T] Whether each target is corrected.
    mistake_of: Indices  # [K] The number of each corrected target's turn, among the corrected turns.
    faulty: NDArray[np.bool_]  # [K] Whether the target is in that turn's faulty span.
    mistakes: int  # How many turns are corrected.
    unshared_tokens: int  # What one student pass and one teacher pass per segment would compute.

    @property
    def session_ids(self) -> list[str]:
        return session_ids_of(self.segments)

    @property
    def computed_tokens(self) -> int:
        by_teacher = int((self.borrowed_from == NOT_BORROWED).sum())
        return len(self.student) + by_teacher

    def sides(self) -> Indices:
        """[T] The side of a preference pair that each target is on: 2n for pair n's chosen, 2n + 1 for its rejected."""
        sides = []
        for pair, segment in enumerate(self.segments):
            for turn in segment.turns:
                side = 2 * pair + 1 if turn.is_rejected else 2 * pair
                sides.append(np.full(len(turn.targets), side))
        return np.concatenate(sides)


def micro_batch(segments: Sequence[Segment], as_tree: bool = True, borrow: bool = True) -> MicroBatch:
    """Without `as_tree` the paths are plain rows. Only a teacher with the student's weights can `borrow`."""
    turns = turns_in(segments)
    student = build_tree([turn.student for turn in turns], as_tree)
    teacher_spans = [turn.teacher for turn in turns if turn.teacher]
    teacher = build_tree(teacher_spans, as_tree) if teacher_spans else None

    if teacher is None:
        borrowed_from = np.empty(0, np.int64)
    elif as_tree and borrow:
        borrowed_from = _borrowed_from(turns, student, teacher)
    else:
        borrowed_from = np.full(len(teacher), NOT_BORROWED)

    corrected = [turn for turn in turns if turn.teacher]
    return MicroBatch(
        segments=segments,
        targets=target_tokens(turns),
        student=student,
        teacher=teacher,
        borrowed_from=borrowed_from,
        kl_mask=kl_mask_of(turns),
        mistake_of=np.repeat(np.arange(len(corrected)), _target_counts(corrected)),
        faulty=_faulty_mask(corrected),
        mistakes=len(corrected),
        unshared_tokens=sum(map(_unshared_tokens, segments)),
    )


def _borrowed_from(turns: Sequence[Turn], student: Tree, teacher: Tree) -> Indices:
    """Up to the first hint the teacher reads what the student does, so it can use the student's keys and values."""
    borrowed_from = np.full(len(teacher), NOT_BORROWED)
    corrected = [number for number, turn in enumerate(turns) if turn.teacher]
    for number, in_teacher in zip(corrected, teacher.places, strict=True):
        in_student = student.places[number]
        before_hints = shared_length(teacher.tokens[in_teacher], turns[number].context)
        borrowed_from[in_teacher[:before_hints]] = in_student[:before_hints]
    borrowed_from[teacher.reads] = NOT_BORROWED  # Only keys and values can be borrowed, not predictions.
    return borrowed_from


def _target_counts(turns: Sequence[Turn]) -> list[int]:
    return [len(turn.targets) for turn in turns]


def kl_mask_of(turns: Sequence[Turn]) -> NDArray[np.bool_]:
    is_corrected = np.array([turn.teacher is not None for turn in turns], bool)
    return np.repeat(is_corrected, _target_counts(turns))


def _faulty_mask(corrected: Sequence[Turn]) -> NDArray[np.bool_]:
    is_faulty = []
    for turn in corrected:
        is_faulty += [target in turn.faulty for target in range(len(turn.targets))]
    return np.array(is_faulty, bool)


def _unshared_tokens(segment: Segment) -> int:
    return tree_size(segment.student_spans, as_tree=False) + tree_size(segment.teacher_spans, as_tree=False)


def session_ids_of(segments: Sequence[Segment]) -> list[str]:
    return list(dict.fromkeys(segment.session_id for segment in segments))
