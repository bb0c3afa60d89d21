"""A rank's share of a step, and its packing into micro-batches.

Shapes: T targets, K of them corrected; M tokens in the teacher's tree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rwx_lightning.batching.plan import EpochCounts, Indices
from rwx_lightning.batching.tree import Tree, build_tree, tree_size
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Segment, Turn, shared_length, target_tokens


@dataclass(frozen=True)
class MicroBatch:
    """The turns of one forward and backward pass."""

    segments: Sequence[Segment]
    targets: Tokens  # [T]
    student: Tree
    teacher: Tree | None
    borrowed_from: Indices  # [M] The student's token with the same history, or -1 where the teacher computes its own.
    kl_mask: NDArray[np.bool_]  # [T]
    mistake_of: Indices  # [K] The number of each corrected target's turn, among the corrected turns.
    faulty: NDArray[np.bool_]  # [K] Whether it is in that turn's faulty span.
    mistakes: int
    unshared_tokens: int  # What one student pass and one teacher pass per segment would compute.

    @property
    def session_ids(self) -> list[str]:
        return _session_ids(self.segments)

    def sides(self) -> Indices:
        """For each target of preference pairs, twice the number of its pair, plus one if it is rejected."""
        turns = [(pair, turn) for pair, segment in enumerate(self.segments) for turn in segment.turns]
        return np.concatenate([np.full(len(turn.targets), 2 * pair + turn.is_rejected) for pair, turn in turns])

    @property
    def computed_tokens(self) -> int:
        return len(self.student) + int((self.borrowed_from < 0).sum())


def micro_batch(segments: Sequence[Segment], as_tree: bool = True, borrow: bool = True) -> MicroBatch:
    """Without `as_tree` the paths are plain rows. Only a teacher with the student's weights can `borrow`."""
    turns = [turn for segment in segments for turn in segment.turns]
    student = build_tree([turn.student for turn in turns], as_tree)
    corrected = [turn for turn in turns if turn.teacher]
    teacher = build_tree([turn.teacher for turn in corrected if turn.teacher], as_tree) if corrected else None

    borrowed_from = np.full(len(teacher) if teacher else 0, -1)
    if teacher and as_tree and borrow:
        in_student = [places for turn, places in zip(turns, student.places, strict=True) if turn.teacher]
        for turn, hinted, unhinted in zip(corrected, teacher.places, in_student, strict=True):
            before_hints = shared_length(teacher.tokens[hinted], turn.context)
            borrowed_from[hinted[:before_hints]] = unhinted[:before_hints]
        borrowed_from[teacher.reads] = -1  # Only keys and values can be borrowed, not predictions.

    return MicroBatch(
        segments=segments,
        targets=target_tokens(turns),
        student=student,
        teacher=teacher,
        borrowed_from=borrowed_from,
        kl_mask=_kl_mask(turns),
        mistake_of=np.repeat(np.arange(len(corrected)), [len(turn.targets) for turn in corrected]),
        faulty=np.array([target in turn.faulty for turn in corrected for target in range(len(turn.targets))], bool),
        mistakes=len(corrected),
        unshared_tokens=sum(
            _size(segment, False) + tree_size([turn.teacher for turn in segment.turns if turn.teacher], False)
            for segment in segments
        ),
    )


def _kl_mask(turns: Sequence[Turn]) -> NDArray[np.bool_]:
    is_corrected = np.array([turn.teacher is not None for turn in turns], bool)
    return np.repeat(is_corrected, [len(turn.targets) for turn in turns])


def _session_ids(segments: Sequence[Segment]) -> list[str]:
    return list(dict.fromkeys(segment.session_id for segment in segments))


def _size(segment: Segment, as_tree: bool = True) -> int:
    return tree_size([turn.student for turn in segment.turns], as_tree)


def _by_prefix(segments: Sequence[Segment]) -> tuple[list[Segment], list[int]]:
    """Segments with like beginnings side by side, and the length that each shares with the one before."""
    ordered = sorted(segments, key=lambda segment: segment.turns[-1].context.tobytes())
    contexts = [segment.turns[-1].context[:-1] for segment in ordered]
    return ordered, [0, *map(shared_length, contexts, contexts[1:])][: len(ordered)]


def share_of_rank(segments: Sequence[Segment], rank: int, ranks: int) -> list[Segment]:
    """Cut a step into parts of about equal cost, keeping together the segments that share a prefix."""
    ordered, shared = _by_prefix(segments)
    costs = np.array([_size(segment) for segment in ordered]) - np.maximum(shared, [*shared[1:], 0])
    owners = (np.cumsum(costs) - costs / 2) * ranks // costs.sum()
    return [segment for segment, owner in zip(ordered, owners, strict=True) if owner == rank]


class Batch:
    """One rank's share of `sessions_per_step`. It may be empty.

    `targets`, `ce_mask` and `kl_mask` run over the targets of `turns`, in order. Each turn pairs its
    unhinted `context` with its `hinted_context`, which is None unless the turn is corrected. Where only a faulty
    span is corrected, that span is the turn's targets, and both contexts end with the turn's text before it.
    """

    def __init__(self, segments: list[Segment], max_tokens: int, epoch_counts: EpochCounts) -> None:
        self.segments = segments
        self.max_tokens = max_tokens
        self.epoch_counts = epoch_counts

    @property
    def session_ids(self) -> list[str]:
        return _session_ids(self.segments)

    @property
    def turns(self) -> list[Turn]:
        return [turn for segment in self.segments for turn in segment.turns]

    @property
    def targets(self) -> Tensor:
        return torch.from_numpy(target_tokens(self.turns)).long()

    @property
    def kl_mask(self) -> Tensor:
        return torch.from_numpy(_kl_mask(self.turns))

    @property
    def ce_mask(self) -> Tensor:
        return ~self.kl_mask

    def pack(self, *, imitate: bool = True, correct: bool = True, as_tree: bool = True) -> list[list[Segment]]:
        return pack(self.segments, self.max_tokens, imitate=imitate, correct=correct, as_tree=as_tree)


def pack(
    segments: Sequence[Segment], max_tokens: int, *, imitate: bool = True, correct: bool = True, as_tree: bool = True
) -> list[list[Segment]]:
    """Group the turns of the chosen treatments so that each group's tree fits `max_tokens`, or is one segment."""
    ordered, shared = _by_prefix(list(_packing_units(segments, imitate, correct, as_tree)))
    groups: list[list[Segment]] = []
    used = 0
    for segment, common in zip(ordered, shared, strict=True):
        size = _size(segment, as_tree)
        used += size - common * as_tree
        if not groups or used > max_tokens:
            groups.append([])
            used = size
        groups[-1].append(segment)
    return groups


def _packing_units(segments: Sequence[Segment], imitate: bool, correct: bool, as_tree: bool) -> Iterator[Segment]:
    for session_id, turns in segments:
        chosen = [turn for turn in turns if (correct if turn.teacher else imitate)]
        # Rows share nothing, so nothing is lost when the rows of a segment go to different micro-batches.
        is_whole = as_tree or turns[-1].is_rejected
        units = [chosen] if is_whole else (list(row) for _, row in groupby(chosen, lambda t: id(t.student.path)))
        yield from (Segment(session_id, unit) for unit in units if unit)
