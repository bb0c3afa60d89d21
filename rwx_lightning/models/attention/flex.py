"""Tree attention on CUDA: FlexAttention, with a block mask worked out from the tree one tile at a time.

Shapes: Q queries, N keys, H query heads, G key/value heads, D head size.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree

TILE = 128


def _tiles(values: Indices, filler: int) -> np.ndarray:
    return np.pad(values, (0, -len(values) % TILE), constant_values=filler).reshape(-1, TILE)


def _listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of query tiles, how many key tiles are set, and which."""
    tiles = tiles[None, None].int()
    return tiles.sum(-1, dtype=torch.int32), tiles.argsort(dim=-1, descending=True, stable=True).int()


def tree_block_mask(tree: Tree, queries: Indices, window: int | None, device: torch.device) -> BlockMask:
    def tiled(values: Indices, filler: int) -> Tensor:
        return torch.tensor(_tiles(values, filler), dtype=torch.int32, device=device)

    # The fillers of the last tiles see nothing and are seen by nothing.
    query_at, end_of = tiled(queries, len(tree)), tiled(tree.subtree_end, 0)
    first_key = torch.arange(len(end_of), dtype=torch.int32, device=device) * TILE
    first_query, last_query = query_at[:, :1], query_at[:, -1:]
    needed = (first_key <= last_query) & (first_query < end_of.amax(1))  # [Q / TILE, N / TILE]
    whole = (first_key + TILE - 1 <= first_query) & (last_query < end_of.amin(1))
    query_at, end_of = query_at.flatten(), end_of.flatten()

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query_at[query]) & (query_at[query] < end_of[key])

    def sees_nearby(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return sees(batch, head, query, key) & (depth[key] > horizon[query])

    if window:  # It counts positions along a path, not places in the tree.
        depth, horizon = tiled(tree.positions, 0), tiled(tree.positions[queries] - window, len(tree))
        needed &= depth.amax(1) > horizon.amin(1, keepdim=True)
        whole &= depth.amin(1) > horizon.amax(1, keepdim=True)
        depth, horizon = depth.flatten(), horizon.flatten()

    return BlockMask.from_kv_blocks(
        *_listed(needed & ~whole),
        *_listed(whole),
        BLOCK_SIZE=TILE,
        mask_mod=sees_nearby if window else sees,
        seq_lengths=(len(queries), len(tree)),
    )


@cache
def _kernel() -> Callable[..., Any]:
    # Uncompiled, FlexAttention builds the tokens-by-tokens scores. `fullgraph` makes that an error instead.
    return torch.compile(flex_attention, fullgraph=True)


@cache
def _capping(softcap: float) -> Callable[..., Tensor]:
    return lambda score, batch, head, query, key: torch.tanh(score / softcap) * softcap


class FlexAttention:
    def __init__(
        self, tree: Tree, queries: Indices, window: int | None, softcap: float | None, device: torch.device
    ) -> None:
        self._mask = tree_block_mask(tree, queries, window, device)
        self._score_mod = _capping(softcap) if softcap else None

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, sinks: Tensor | None) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D] -> [1, H, Q, D]"""
        # Student, teacher and last layer, each with one tile or several, are more variants than the default allows.
        with torch._dynamo.config.patch(recompile_limit=64):
            output: Tensor
            output, extras = _kernel()(
                query,
                key,
                value,
                score_mod=self._score_mod,
                block_mask=self._mask,
                scale=scale,
                enable_gqa=True,
                kernel_options={"BACKEND": "TRITON"},  # Also for few queries, which would pick the decoding kernel.
                return_aux=AuxRequest(lse=sinks is not None),
            )
        if sinks is None:
            return output
        # A sink is a key with no value: it only takes its share of the softmax.
        return output * torch.sigmoid(extras.lse - sinks[:, None]).to(output.dtype)[..., None]
