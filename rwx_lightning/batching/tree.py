"""Merge paths into a prefix tree, so that each token with the same history is computed once.

The paths `A B C D` and `A B E` make this tree, which is laid out depth first:

    A - B - C - D       index        0  1  2  3  4
        |               tokens       A  B  C  D  E
        +-- E           positions    0  1  2  3  2
                        subtree_end  5  5  4  4  5

Shapes: N tokens in the tree; T targets.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rwx_lightning.batching.plan import Indices
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Span, inputs_of, shared_length


@dataclass(frozen=True)
class Node:
    """A run of tokens with no fork in it."""

    path: Indices  # Its ancestors, and then its own tokens.
    depth: int  # How many ancestors it has.

    def __len__(self) -> int:
        return len(self.path) - self.depth


@dataclass(frozen=True)
class Tree:
    """Tokens in depth-first order. A query sees a key if `key <= query < subtree_end[key]`."""

    tokens: Tokens  # [N]
    positions: Indices  # [N] Each token's depth, which is its position in its path.
    subtree_end: Indices  # [N] The index after each token's last descendant.
    places: list[Indices]  # For each span, where the tokens of its path are, up to its last target.
    reads: Indices  # [T] For each target of each span, the token that predicts it. A token before a fork may recur.

    def __len__(self) -> int:
        return len(self.tokens)

    def nodes(self, max_length: int | None = None) -> Iterator[Node]:
        """Every token once, in order. A run longer than `max_length` is cut into several nodes."""
        forks = np.flatnonzero(np.diff(self.subtree_end)) + 1
        path = np.empty(0, np.int64)
        for run_start, run_stop in pairwise([0, *forks, len(self)]):
            starts = range(run_start, run_stop, max_length or len(self))
            for start, stop in pairwise([*starts, run_stop]):
                depth = int(self.positions[start])
                path = np.concatenate([path[:depth], np.arange(start, stop)])
                yield Node(path, depth)


class _Branch(NamedTuple):
    """A path as it joins the tree."""

    path_id: int
    shared: int  # How many of its first tokens the previous path has put in the tree already.
    tail: Tokens  # The rest, which it adds.


def _branches(spans: Sequence[Span], as_tree: bool) -> list[_Branch]:
    """The paths of `spans`, sorted so that each follows the path with which it shares most."""
    inputs = inputs_of(spans)
    branches = []
    previous = np.empty(0, np.int32)
    for path_id in sorted(inputs, key=lambda path_id: inputs[path_id].tobytes()):
        path = inputs[path_id]
        shared = shared_length(previous, path)
        is_fork = shared < len(previous)
        if is_fork and not as_tree:
            shared = 0
        branches.append(_Branch(path_id, shared, path[shared:]))
        previous = path
    return branches


def tree_size(spans: Sequence[Span], as_tree: bool = True) -> int:
    return sum(len(branch.tail) for branch in _branches(spans, as_tree))


def build_tree(spans: Sequence[Span], as_tree: bool = True) -> Tree:
    """Without `as_tree`, a path shares only with one that it extends, and the tree is a set of plain rows."""
    branches = _branches(spans, as_tree)
    size = sum(len(branch.tail) for branch in branches)
    tokens = np.empty(size, np.int32)
    positions = np.empty(size, np.int64)
    subtree_end = np.full(size, size)

    places_of_path: dict[int, Indices] = {}
    previous_places = np.empty(0, np.int64)
    start = 0
    for path_id, shared, tail in branches:
        stop = start + len(tail)
        tokens[start:stop] = tail
        positions[start:stop] = np.arange(shared, shared + len(tail))
        subtree_end[previous_places[shared:]] = start  # Past the fork, the previous path gets no more descendants.
        places_of_path[path_id] = np.concatenate([previous_places[:shared], np.arange(start, stop)])
        previous_places = places_of_path[path_id]
        start = stop

    # A target is predicted by the token before it, so a span's last target is never an input.
    places = [places_of_path[id(span.path)][: span.stop - 1] for span in spans]
    reads = [of_span[span.start - 1 :] for span, of_span in zip(spans, places, strict=True)]
    return Tree(tokens, positions, subtree_end, places, np.concatenate(reads))
