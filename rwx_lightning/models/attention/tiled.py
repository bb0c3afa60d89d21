"""Tree attention on CPU for layers with a window, a soft cap or sinks, none of which the flash kernel has.

The queries are taken a tile at a time. For each tile, the keys that any of its queries may see are gathered, and
attention over them is written out in full, with a small mask. Only one tile's scores exist at once.

Shapes: Q queries, N keys, C queries in a tile, S keys gathered for it; H query heads, G key/value heads, D head size.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree

_QUERIES_PER_TILE = 128


class Tile(NamedTuple):
    """A run of queries, with the keys that they may see."""

    queries: slice
    keys: Tensor  # [S] Indexes in the tree.
    sees: Tensor  # [C, S] Whether each query sees each of those keys.


class TiledAttention:
    """Attention of any kind over a tree, on CPU. It is slower than `BlockAttention`."""

    def __init__(self, tree: Tree, queries: Indices, window: int | None, softcap: float | None) -> None:
        self._tree = tree
        self._queries = queries
        self._window = window or len(tree)
        self.softcap = softcap

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, sinks: Tensor | None) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D], and sinks [H] -> [1, H, Q, D]"""
        scale, sinks = with_defaults(query, scale, sinks)
        output: Tensor = _AttendByTiles.apply(query, key, value, sinks, self, scale)
        return output

    def tiles(self) -> Iterator[Tile]:
        depth, subtree_end = self._tree.positions, self._tree.subtree_end
        for start in range(0, len(self._queries), _QUERIES_PER_TILE):
            queries = slice(start, start + _QUERIES_PER_TILE)
            query_at = self._queries[queries]  # [C] Indexes in the tree.

            up_to_last_query = slice(query_at[-1] + 1)
            reaches_tile = subtree_end[up_to_last_query] > query_at[0]
            near_tile = depth[up_to_last_query] > depth[query_at].min() - self._window
            keys = np.flatnonzero(reaches_tile & near_tile)  # [S]

            query_at = query_at[:, None]  # [C, 1]
            is_ancestor = (keys <= query_at) & (query_at < subtree_end[keys])  # [C, S]
            in_window = depth[query_at] - depth[keys] < self._window  # [C, S]
            yield Tile(queries, torch.from_numpy(keys), torch.from_numpy(is_ancestor & in_window))


def with_defaults(query: Tensor, scale: float | None, sinks: Tensor | None) -> tuple[float, Tensor]:
    """The scale and the sinks for `attend_in_tile`, where a layer has none of its own."""
    _, heads, _, head_size = query.shape
    if sinks is None:
        sinks = query.new_full((heads,), -torch.inf)  # These take no share of the softmax.
    return scale or head_size**-0.5, sinks


def attend_in_tile(
    query: Tensor, key: Tensor, value: Tensor, sinks: Tensor, sees: Tensor, scale: float, softcap: float | None
) -> Tensor:
    """[1, H, C, D], [1, G, S, D], [1, G, S, D], [H], [C, S] -> [1, H, C, D]"""
    _, heads, queries, head_size = query.shape
    _, key_heads, keys, _ = key.shape

    # The query heads that share a key/value head are stacked, so that its keys and values need no copies.
    stacked = (query * scale).reshape(key_heads, -1, head_size)  # [G, H / G * C, D]
    scores = (stacked @ key[0].mT).view(heads, queries, keys)  # [H, C, S]
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    scores = scores.masked_fill(~sees, -torch.inf)

    # A sink is a key with no value: it joins the softmax, and its weight is then dropped.
    sink_scores = sinks[:, None, None].expand(-1, queries, 1)  # [H, C, 1]
    scores = torch.cat([scores, sink_scores], -1)  # [H, C, S + 1]
    weights = scores.softmax(-1)[..., :-1].to(value.dtype)  # [H, C, S]

    output = weights.reshape(key_heads, -1, keys) @ value[0]  # [G, H / G * C, D]
    return output.view(1, heads, queries, -1)


class _AttendByTiles(torch.autograd.Function):
    """Computes each tile again in the backward, so that no scores are kept."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, sinks: Tensor, attention: TiledAttention, scale: float
    ) -> Tensor:
        ctx.save_for_backward(query, key, value, sinks)
        ctx.attention = attention
        ctx.scale = scale
        outputs = [
            attend_in_tile(
                query[:, :, queries], key[:, :, keys], value[:, :, keys], sinks, sees, scale, attention.softcap
            )
            for queries, keys, sees in attention.tiles()
        ]
        return torch.cat(outputs, 2)  # [1, H, Q, D]

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, sinks = ctx.saved_tensors
        softcap = ctx.attention.softcap
        d_query, d_key, d_value, d_sinks = (
            torch.zeros_like(tensor, dtype=torch.promote_types(tensor.dtype, torch.float32))
            for tensor in (query, key, value, sinks)
        )
        for queries, keys, sees in ctx.attention.tiles():
            inputs = tile_query, tile_key, tile_value, tile_sinks = [
                tensor.detach().requires_grad_()
                for tensor in (query[:, :, queries], key[:, :, keys], value[:, :, keys], sinks)
            ]
            with torch.enable_grad():
                output = attend_in_tile(tile_query, tile_key, tile_value, tile_sinks, sees, ctx.scale, softcap)
            tile_d_query, tile_d_key, tile_d_value, tile_d_sinks = torch.autograd.grad(
                output, inputs, d_output[:, :, queries]
            )
            d_query[:, :, queries] += tile_d_query  # [1, H, C, D]
            d_key[:, :, keys] += tile_d_key  # [1, G, S, D]
            d_value[:, :, keys] += tile_d_value  # [1, G, S, D]
            d_sinks += tile_d_sinks  # [H]
        return d_query, d_key, d_value, d_sinks, None, None
