"""Pick the attention kernel for a device and a kind of layer.

Shapes: Q queries, N keys, H query heads, G key/value heads, D head size; K keys that an indexer chooses.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree
from rwx_lightning.models.attention.cpu import BlockAttention
from rwx_lightning.models.attention.flex import FlexAttention
from rwx_lightning.models.attention.kept import Kept
from rwx_lightning.models.attention.tiled import TiledAttention


class AttentionKind(NamedTuple):
    """How a layer departs from plain causal attention."""

    window: int | None = None  # A query sees only this many of the latest tokens on its path, counting itself.
    softcap: float | None = None  # Scores are squeezed by a tanh to at most this size.
    has_sinks: bool = False  # Each head has one more score, which takes a share of the softmax but has no value.
    chosen: Tensor | None = None  # [1, N, K] A token sees only its ancestors at these depths. -1 is none.


class Attention(Protocol):
    """A kernel, set up for one tree and one choice of queries. All layers of one kind share it."""

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        sinks: Tensor | None,
        kept: Kept | None = None,
    ) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D], and sinks [H] -> [1, H, Q, D]. A kernel may ignore `kept`."""


def attention_for(tree: Tree, queries: Indices, kind: AttentionKind, device: torch.device) -> Attention:
    """`queries` are the indexes, in rising order, of the tokens that need an output. Every token is a key."""
    if kind.chosen is not None:
        return TiledAttention(tree, queries, kind.window, kind.softcap, kind.chosen[0])
    if device.type != "cpu":
        return FlexAttention(tree, queries, kind.window, kind.softcap, device)
    window_hides_keys = kind.window and kind.window <= tree.positions.max()
    if kind.softcap or kind.has_sinks or window_hides_keys:
        return TiledAttention(tree, queries, kind.window, kind.softcap)
    return BlockAttention(tree.subtree_end, queries)
