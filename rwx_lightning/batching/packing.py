"""Divide a step's segments: first among the ranks, and then into each rank's micro-batches.

Both keep together the segments that begin alike, because a tree computes their shared prefix once.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from rwx_lightning.batching.tree import tree_size
from rwx_lightning.tokenizing.paths import Segment, shared_with_previous


def share_of_rank(segments: Sequence[Segment], rank: int, ranks: int) -> list[Segment]:
    """Cut a step into `ranks` parts of about equal cost, and return one of them."""
    ordered = _sorted_by_prefix(segments)
    with_previous = _shared_prefixes(ordered)
    with_next = [*with_previous[1:], 0]
    sizes = np.array([tree_size(segment.student_spans) for segment in ordered])
    costs = sizes - np.maximum(with_previous, with_next)

    # With the costs laid end to end, a segment goes to the rank whose part holds its midpoint.
    midpoints = np.cumsum(costs) - costs / 2
    owners = midpoints * ranks // costs.sum()
    return [segment for segment, owner in zip(ordered, owners, strict=True) if owner == rank]


def pack(
    segments: Sequence[Segment], max_tokens: int, *, imitate: bool = True, correct: bool = True, as_tree: bool = True
) -> list[list[Segment]]:
    """Group the turns of the chosen treatments so that each group's tree fits `max_tokens`, or is one segment."""
    units: list[Segment] = []
    for segment in segments:
        units += _packing_units(segment, imitate, correct, as_tree)
    units = _sorted_by_prefix(units)

    groups: list[list[Segment]] = []
    used = 0  # By the last group.
    for unit, shared in zip(units, _shared_prefixes(units), strict=True):
        size = tree_size(unit.student_spans, as_tree)
        added = size - shared if as_tree else size
        if groups and used + added <= max_tokens:
            groups[-1].append(unit)
            used += added
        else:
            groups.append([unit])
            used = size
    return groups


def _packing_units(segment: Segment, imitate: bool, correct: bool, as_tree: bool) -> list[Segment]:
    """The segment's turns of the chosen treatments, in the parts that must each stay in one micro-batch."""
    turns = segment.turns
    if not imitate:
        turns = [turn for turn in turns if turn.teacher]
    if not correct:
        turns = [turn for turn in turns if not turn.teacher]
    if not turns:
        return []
    is_pair = segment.turns[-1].is_rejected  # The loss of a pair needs both of its sides at once.
    if as_tree or is_pair:
        return [Segment(segment.session_id, turns)]
    # Rows share nothing, so nothing is lost when the rows of a segment go to different micro-batches.
    rows = groupby(turns, key=lambda turn: id(turn.student.path))
    return [Segment(segment.session_id, list(row)) for _, row in rows]


def _sorted_by_prefix(segments: Iterable[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: segment.turns[-1].context.tobytes())


def _shared_prefixes(segments: Sequence[Segment]) -> list[int]:
    """How many tokens each segment is sure to share with the one before it."""
    return shared_with_previous([segment.turns[-1].context[:-1] for segment in segments])
