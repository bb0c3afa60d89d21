"""Tree attention on CPU for layers with a window, a soft cap or sinks, none of which the flash kernel has.

Shapes: Q queries, N keys, C queries in a tile, S keys that a tile sees; H query heads, G key/value heads, D head size.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree

_TILE = 128


class TiledAttention:
    def __init__(self, tree: Tree, queries: Indices, window: int | None, softcap: float | None) -> None:
        self._tree, self._queries, self._window, self._softcap = tree, queries, window or len(tree), softcap

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, sinks: Tensor | None) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D] -> [1, H, Q, D]"""
        sinks = query.new_full(query.shape[1:2], -torch.inf) if sinks is None else sinks
        output: Tensor = _Attend.apply(query, key, value, sinks, self, scale or query.shape[-1] ** -0.5)
        return output

    def tiles(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Each tile's queries, the [S] keys that any of them sees, and the [C, S] mask."""
        depth, end = self._tree.positions, self._tree.subtree_end
        for start in range(0, len(self._queries), _TILE):
            rows = slice(start, start + _TILE)
            at = self._queries[rows]
            near = slice(at[-1] + 1)
            keys = np.flatnonzero((end[near] > at[0]) & (depth[near] > depth[at].min() - self._window))
            at = at[:, None]
            sees = (keys <= at) & (at < end[keys]) & (depth[at] - depth[keys] < self._window)
            yield rows, torch.from_numpy(keys), torch.from_numpy(sees)

    def dense(self, query: Tensor, key: Tensor, value: Tensor, sinks: Tensor, sees: Tensor, scale: float) -> Tensor:
        """[1, H, C, D], [1, G, S, D], [1, G, S, D], [H] -> [1, H, C, D]"""
        groups = key.shape[1]
        scores = ((query * scale).reshape(groups, -1, query.shape[-1]) @ key[0].mT).view(-1, *sees.shape)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        if self._softcap:
            scores = torch.tanh(scores / self._softcap) * self._softcap
        # A sink is a key with no value.
        scores = torch.cat([scores.masked_fill(~sees, -torch.inf), sinks[:, None, None].expand(-1, len(sees), 1)], -1)
        weights = scores.softmax(-1)[..., :-1].to(value.dtype)
        return (weights.reshape(groups, -1, key.shape[2]) @ value[0]).view(*query.shape[:3], -1)


class _Attend(torch.autograd.Function):
    """Computes each tile again in the backward, so that no scores are kept."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, sinks: Tensor, attention: TiledAttention, scale: float
    ) -> Tensor:
        ctx.save_for_backward(query, key, value, sinks)
        ctx.attention, ctx.scale = attention, scale
        parts = [
            attention.dense(query[:, :, rows], key[:, :, keys], value[:, :, keys], sinks, sees, scale)
            for rows, keys, sees in attention.tiles()
        ]
        return torch.cat(parts, 2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        totals = [torch.zeros_like(tensor, dtype=torch.promote_types(tensor.dtype, torch.float32)) for tensor in saved]
        for rows, keys, sees in ctx.attention.tiles():
            places: list[Any] = [np.s_[:, :, rows], np.s_[:, :, keys], np.s_[:, :, keys], np.s_[:]]
            inputs = [tensor[at].detach().requires_grad_() for tensor, at in zip(saved, places, strict=True)]
            with torch.enable_grad():
                output = ctx.attention.dense(*inputs, sees, ctx.scale)
            parts = torch.autograd.grad(output, inputs, grad[:, :, rows])
            for total, at, part in zip(totals, places, parts, strict=True):
                total[at] += part
        return *totals, None, None
