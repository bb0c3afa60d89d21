"""Tree attention on CUDA: FlexAttention, with a block mask worked out from the tree one tile at a time.

Shapes: Q queries, N keys, H query heads, G key/value heads, D head size.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from rwx_lightning.batching.plan import Indices

TILE = 128


def _tiles(values: Indices, filler: int) -> np.ndarray:
    return np.pad(values, (0, -len(values) % TILE), constant_values=filler).reshape(-1, TILE)


def _listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of query tiles, how many key tiles are set, and which."""
    tiles = tiles[None, None].int()
    return tiles.sum(-1, dtype=torch.int32), tiles.argsort(dim=-1, descending=True, stable=True).int()


def tree_block_mask(subtree_end: Indices, queries: Indices, device: torch.device) -> BlockMask:
    # The fillers of the last tiles see nothing and are seen by nothing.
    query_at = torch.tensor(_tiles(queries, len(subtree_end)), dtype=torch.int32, device=device)
    end_of = torch.tensor(_tiles(subtree_end, 0), dtype=torch.int32, device=device)
    first_key = torch.arange(len(end_of), dtype=torch.int32, device=device) * TILE
    first_query, last_query = query_at[:, :1], query_at[:, -1:]
    needed = (first_key <= last_query) & (first_query < end_of.amax(1))  # [Q / TILE, N / TILE]
    whole = (first_key + TILE - 1 <= first_query) & (last_query < end_of.amin(1))
    query_at, end_of = query_at.flatten(), end_of.flatten()

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query_at[query]) & (query_at[query] < end_of[key])

    return BlockMask.from_kv_blocks(
        *_listed(needed & ~whole),
        *_listed(whole),
        BLOCK_SIZE=TILE,
        mask_mod=sees,
        seq_lengths=(len(queries), len(subtree_end)),
    )


@cache
def _kernel() -> Callable[..., Tensor]:
    # Uncompiled, FlexAttention builds the tokens-by-tokens scores. `fullgraph` makes that an error instead.
    return torch.compile(flex_attention, fullgraph=True)


class FlexAttention:
    def __init__(self, subtree_end: Indices, queries: Indices, device: torch.device) -> None:
        self.mask = tree_block_mask(subtree_end, queries, device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D] -> [1, H, Q, D]"""
        # Student, teacher and last layer, each with one tile or several, are more variants than the default allows.
        with torch._dynamo.config.patch(recompile_limit=64):
            return _kernel()(
                query,
                key,
                value,
                block_mask=self.mask,
                scale=scale,
                enable_gqa=True,
                kernel_options={"BACKEND": "TRITON"},  # Also for few queries, which would pick the decoding kernel.
            )
