"""Tree attention on CUDA: FlexAttention, with a block mask worked out from the tree one tile at a time.

FlexAttention cuts the queries-by-keys scores into square tiles. It skips the tiles in which nothing is seen, computes
without a mask those in which everything is, and calls a mask function for each pair in the rest. PyTorch would sort the
tiles by trying that function on every pair. Here they are sorted from each tile's extremes alone. For example, a tile
is seen whole if its last key is not after its first query, and its last query is within every key's subtree.

Shapes: Q queries, N keys, H query heads, G key/value heads, D head size; Qt tiles of queries, Nt tiles of keys.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import config as compiler_config
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention
from torch.nn.functional import pad

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree
from rwx_lightning.models.attention.kept import Kept

_log = logging.getLogger(__name__)

TILE = 128

# Each kind of layer has four variants, and a process may run several models. The default allows only eight.
_MAX_COMPILED_VARIANTS = 64

# With larger heads, the kernel's default blocks overflow the 99 KB of shared memory of sm_86, sm_89 and sm_120.
_LARGE_HEAD = 128
_AMPLE_SHARED_MEMORY = 128 * 1024
_BLOCK_OPTIONS = ("fwd_BLOCK_M", "fwd_BLOCK_N", "bwd_BLOCK_M1", "bwd_BLOCK_N1", "bwd_BLOCK_M2", "bwd_BLOCK_N2")
_SMALL_BLOCKS = dict.fromkeys(_BLOCK_OPTIONS, 32)


class FlexAttention:
    """Attention of any kind over a tree, on a GPU."""

    def __init__(
        self, tree: Tree, queries: Indices, window: int | None, softcap: float | None, device: torch.device
    ) -> None:
        self._mask = tree_block_mask(tree, queries, window, device)
        self._score_mod = _capping(softcap) if softcap else None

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
        with compiler_config.patch(recompile_limit=_MAX_COMPILED_VARIANTS):  # type: ignore[attr-defined]
            output: Tensor
            output, extras = _kernel()(
                *map(_padded, (query, key, value)),
                score_mod=self._score_mod,
                block_mask=self._mask,
                scale=scale,
                enable_gqa=True,
                kernel_options=_kernel_options(query),
                return_aux=AuxRequest(lse=sinks is not None),
            )
        queries = query.shape[2]
        output = output[:, :, :queries]
        if sinks is None:
            return output
        # A sink is a key with no value, so it only shrinks the share of the softmax that the real keys hold.
        share_of_keys = torch.sigmoid(extras.lse[:, :, :queries] - sinks[:, None])  # [1, H, Q]
        return output * share_of_keys.to(output.dtype)[..., None]


def _kernel_options(query: Tensor) -> dict[str, Any]:
    options: dict[str, Any] = {"BACKEND": "TRITON"}  # Without this, few queries would get the decoding kernel.
    if query.is_cuda and query.shape[-1] > _LARGE_HEAD:
        shared_memory = torch.cuda.get_device_properties(query.device).shared_memory_per_block_optin
        if shared_memory < _AMPLE_SHARED_MEMORY:
            options |= _SMALL_BLOCKS
    return options


def tree_block_mask(tree: Tree, queries: Indices, window: int | None, device: torch.device) -> BlockMask:
    # The padding of the last tiles sees nothing, and is seen by nothing.
    query_at = _in_tiles(queries, len(tree), device)  # [Qt, TILE] Each query's index in the tree.
    end_of = _in_tiles(tree.subtree_end, 0, device)  # [Nt, TILE] The end of each key's subtree.

    first_key = torch.arange(len(end_of), dtype=torch.int32, device=device) * TILE  # [Nt]
    last_key = first_key + TILE - 1  # [Nt]
    first_query = query_at[:, :1]  # [Qt, 1]
    last_query = query_at[:, -1:]  # [Qt, 1]
    maybe_seen = (first_key <= last_query) & (first_query < end_of.amax(1))  # [Qt, Nt]
    wholly_seen = (last_key <= first_query) & (last_query < end_of.amin(1))  # [Qt, Nt]

    # The mask functions are compiled into the kernel, and index these by token.
    query_at = query_at.flatten()  # [Qt * TILE]
    end_of = end_of.flatten()  # [Nt * TILE]

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query_at[query]) & (query_at[query] < end_of[key])

    def sees_nearby(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return sees(batch, head, query, key) & (depth[key] > horizon[query])

    if window:
        # A window counts positions along a path, not indexes in the tree. A query sees keys deeper than its horizon.
        depth = _in_tiles(tree.positions, 0, device)  # [Nt, TILE]
        horizon = _in_tiles(tree.positions[queries] - window, len(tree), device)  # [Qt, TILE]
        maybe_seen &= depth.amax(1) > horizon.amin(1, keepdim=True)
        wholly_seen &= depth.amin(1) > horizon.amax(1, keepdim=True)
        depth = depth.flatten()
        horizon = horizon.flatten()

    partial_counts, partial_tiles = _listed(maybe_seen & ~wholly_seen)
    whole_counts, whole_tiles = _listed(wholly_seen)
    return BlockMask.from_kv_blocks(
        partial_counts,
        partial_tiles,
        whole_counts,
        whole_tiles,
        BLOCK_SIZE=TILE,
        mask_mod=sees_nearby if window else sees,
        seq_lengths=(len(query_at), len(end_of)),
    )


def _padding_for(tokens: int) -> int:
    """Up to whole tiles, and at least two. The compiler would make another variant for each size that is 1."""
    return max(-tokens % TILE, 2 * TILE - tokens)


def _padded(states: Tensor) -> Tensor:
    """[1, heads, tokens, D], in whole tiles. It is always stored token by token, so that one variant fits all."""
    by_token = pad(states.transpose(1, 2), (0, 0, 0, 0, 0, _padding_for(states.shape[2])))
    return by_token.contiguous().transpose(1, 2)


def _in_tiles(values: Indices, padding: int, device: torch.device) -> Tensor:
    """`values` in rows of `TILE`, filled up by `padding`."""
    padded = np.pad(values, (0, _padding_for(len(values))), constant_values=padding)
    return torch.tensor(padded.reshape(-1, TILE), dtype=torch.int32, device=device)


def _listed(is_chosen: Tensor) -> tuple[Tensor, Tensor]:
    """For each tile of queries, how many tiles of keys are chosen, and their numbers followed by the others'."""
    is_chosen = is_chosen[None, None].int()  # [1, 1, Qt, Nt]
    counts = is_chosen.sum(-1, dtype=torch.int32)  # [1, 1, Qt]
    chosen_first = is_chosen.argsort(dim=-1, descending=True, stable=True).int()  # [1, 1, Qt, Nt]
    return counts, chosen_first


@cache
def _kernel() -> Callable[..., Any]:
    _log.info("Compiling attention with Triton, which needs a C compiler. This slows the first step.")
    # Uncompiled, FlexAttention builds the tokens-by-tokens scores. `fullgraph` makes that an error instead.
    return torch.compile(flex_attention, fullgraph=True)


@cache
def _capping(softcap: float) -> Callable[..., Tensor]:
    return lambda score, batch, head, query, key: torch.tanh(score / softcap) * softcap
