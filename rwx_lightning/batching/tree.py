"""Merge paths into a prefix tree, so that each token with the same history is computed once.

Shapes: N tokens in the tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rwx_lightning.batching.plan import Indices
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Span, inputs_of, shared_length


@dataclass(frozen=True)
class Tree:
    """Tokens in depth-first order. A query sees a key if `key <= query < subtree_end[key]`."""

    tokens: Tokens  # [N]
    positions: Indices  # [N] depth
    subtree_end: Indices  # [N]
    places: list[Indices]  # For each span, where the tokens of its path are, up to its last target.
    reads: Indices  # For each target of each span, the token that predicts it. A token before a fork may recur.

    def __len__(self) -> int:
        return len(self.tokens)


def _in_tree_order(paths: dict[int, Tokens], as_tree: bool) -> list[tuple[int, Tokens, int]]:
    """Each path with its key and the length that it shares with the one before."""
    ordered, previous = [], np.empty(0, np.int32)
    for key, path in sorted(paths.items(), key=lambda item: item[1].tobytes()):
        shared = shared_length(previous, path)
        ordered.append((key, path, shared if as_tree or shared == len(previous) else 0))
        previous = path
    return ordered


def tree_size(spans: Sequence[Span], as_tree: bool = True) -> int:
    return sum(len(path) - shared for _, path, shared in _in_tree_order(inputs_of(spans), as_tree))


def build_tree(spans: Sequence[Span], as_tree: bool = True) -> Tree:
    """Without `as_tree`, a path shares only with one that it extends, and the tree is a set of plain rows."""
    ordered = _in_tree_order(inputs_of(spans), as_tree)
    size = sum(len(path) - shared for _, path, shared in ordered)
    tokens, positions, subtree_end = np.empty(size, np.int32), np.empty(size, np.int64), np.full(size, size)
    places, place, start = {}, np.empty(0, np.int64), 0
    for key, path, shared in ordered:
        stop = start + len(path) - shared
        tokens[start:stop], positions[start:stop] = path[shared:], np.arange(shared, len(path))
        subtree_end[place[shared:]] = start  # The previous path's tail gets no more descendants.
        places[key] = place = np.concatenate([place[:shared], np.arange(start, stop)])
        start = stop
    by_span = [places[id(span.path)][: span.stop - 1] for span in spans]
    reads = np.concatenate([place[span.start - 1 :] for place, span in zip(by_span, spans, strict=True)])
    return Tree(tokens, positions, subtree_end, by_span, reads)
