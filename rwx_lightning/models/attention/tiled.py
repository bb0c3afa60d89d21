"""Tree attention in plain PyTorch: for sparse layers, and on CPU for those with a window, a soft cap or sinks.

The queries are taken a tile at a time. For each tile, the keys that any of its queries may see are gathered, and
attention over them is computed with a small mask. Only one tile's scores exist at once.

Shapes: Q queries, N keys, C queries in a tile, S keys gathered for it; H query heads, G key/value heads, D head size;
K keys that an indexer chooses.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree
from rwx_lightning.models.attention.kept import Kept

_QUERIES_PER_TILE = 128


class Tile(NamedTuple):
    """A run of queries, with the keys that they may see."""

    queries: slice
    keys: Tensor  # [S] Indexes in the tree.
    sees: Tensor  # [C, S] Whether each query sees each of those keys.


class TiledAttention:
    """Attention of any kind over a tree, on any device. It is slower than the other kernels."""

    def __init__(
        self, tree: Tree, queries: Indices, window: int | None, softcap: float | None, chosen: Tensor | None = None
    ) -> None:
        """`chosen` has the depths of the ancestors that each token of the tree sees: [N, K]."""
        self._tree = tree
        self._queries = queries
        self._window = window or len(tree)
        self._chosen = chosen
        self.softcap = softcap

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        sinks: Tensor | None,
        kept: Kept | None = None,
    ) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D], and sinks [H] -> [1, H, Q, D]"""
        output: Tensor = _AttendByTiles.apply(query, key, value, sinks, self, scale, kept or Kept())
        return output

    def tiles(self, device: torch.device) -> Iterator[Tile]:
        depth = torch.as_tensor(self._tree.positions, device=device)  # [N]
        subtree_end = torch.as_tensor(self._tree.subtree_end, device=device)  # [N]
        for start in range(0, len(self._queries), _QUERIES_PER_TILE):
            queries = slice(start, start + _QUERIES_PER_TILE)
            indexes = self._queries[queries]  # [C] In the tree.
            keys = torch.as_tensor(self._keys_in_reach(indexes), device=device)  # [S]
            query_at = torch.as_tensor(indexes, device=device)[:, None]  # [C, 1]

            sees = (keys <= query_at) & (query_at < subtree_end[keys])  # [C, S]
            sees &= depth[query_at] - depth[keys] < self._window
            if self._chosen is not None:
                # The last column is that of -1.
                is_chosen = sees.new_zeros(len(indexes), int(self._tree.positions[: indexes[-1] + 1].max()) + 2)
                is_chosen[torch.arange(len(indexes), device=device)[:, None], self._chosen[query_at[:, 0]]] = True
                sees &= is_chosen[:, depth[keys]]
            yield Tile(queries, keys, sees)

    def _keys_in_reach(self, query_at: Indices) -> Indices:
        """The ancestors of any of these tokens, less those that are outside the window of them all."""
        depth, subtree_end = self._tree.positions, self._tree.subtree_end
        up_to_last_query = slice(query_at[-1] + 1)
        reaches_tile = subtree_end[up_to_last_query] > query_at[0]
        near_tile = depth[up_to_last_query] > depth[query_at].min() - self._window
        return np.flatnonzero(reaches_tile & near_tile)


def attend_in_tile(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sinks: Tensor | None,
    sees: Tensor,
    scale: float | None,
    softcap: float | None,
) -> Tensor:
    """[1, H, C, D], [1, G, S, D], [1, G, S, D], [H], [C, S] -> [1, H, C, D]"""
    _, heads, queries, head_size = query.shape
    _, key_heads, keys, _ = key.shape
    scale = scale or head_size**-0.5

    # The query heads that share a key/value head are stacked, so that its keys and values need no copies.
    stacked = query.reshape(1, key_heads, -1, head_size)  # [1, G, H / G * C, D]
    if not softcap and sinks is None:
        output = scaled_dot_product_attention(stacked, key, value, sees.repeat(heads // key_heads, 1), scale=scale)
        return output.reshape(query.shape)

    scores = (stacked * scale @ key.mT).view(heads, queries, keys)  # [H, C, S]
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    scores = scores.masked_fill(~sees, -torch.inf)

    if sinks is not None:  # A sink is a key with no value: it joins the softmax, and its weight is then dropped.
        scores = torch.cat([scores, sinks[:, None, None].expand(-1, queries, 1)], -1)  # [H, C, S + 1]
    weights = scores.softmax(-1)[..., :keys].to(value.dtype)  # [H, C, S]

    output = weights.reshape(key_heads, -1, keys) @ value[0]  # [G, H / G * C, D]
    return output.view(1, heads, queries, -1)


class _AttendByTiles(torch.autograd.Function):
    """Computes each tile again in the backward, so that no scores are kept."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        sinks: Tensor | None,
        attention: TiledAttention,
        scale: float | None,
        kept: Kept,
    ) -> Tensor:
        ctx.save_for_backward(query, key, value, sinks)
        ctx.attention = attention
        ctx.scale = scale

        def attend() -> list[Tensor]:
            outputs = [
                attend_in_tile(*_inputs_of(tile, query, key, value), sinks, tile.sees, scale, attention.softcap)
                for tile in attention.tiles(query.device)
            ]
            return [torch.cat(outputs, 2)]

        (output,) = kept.or_else(attend)  # [1, H, Q, D]
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, sinks = ctx.saved_tensors
        d_query, d_key, d_value = (
            torch.zeros_like(tensor, dtype=torch.promote_types(tensor.dtype, torch.float32))
            for tensor in (query, key, value)
        )
        if sinks is not None:
            sinks = sinks.detach().to(d_query.dtype).requires_grad_()  # Its gradient adds up over the tiles.
        for tile in ctx.attention.tiles(query.device):
            inputs = [tensor.detach().requires_grad_() for tensor in _inputs_of(tile, query, key, value)]
            tile_query, tile_key, tile_value = inputs
            with torch.enable_grad():
                output = attend_in_tile(
                    tile_query, tile_key, tile_value, sinks, tile.sees, ctx.scale, ctx.attention.softcap
                )
            torch.autograd.backward(output, d_output[:, :, tile.queries])
            tile_d_query, tile_d_key, tile_d_value = (cast(Tensor, tensor.grad).to(d_query.dtype) for tensor in inputs)
            d_query[:, :, tile.queries] = tile_d_query  # [1, H, C, D]
            d_key.index_add_(2, tile.keys, tile_d_key)  # [1, G, S, D]
            d_value.index_add_(2, tile.keys, tile_d_value)  # [1, G, S, D]
        return d_query, d_key, d_value, None if sinks is None else sinks.grad, None, None, None


def _inputs_of(tile: Tile, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return query[:, :, tile.queries], key.index_select(2, tile.keys), value.index_select(2, tile.keys)
