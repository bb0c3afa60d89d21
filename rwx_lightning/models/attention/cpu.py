r"""Tree attention on CPU: one dense flash-attention call for each node of the tree, merged by log-sum-exp.

A node is a run of tokens with no fork. Its keys are seen by its own tokens, causally, and by all the tokens below it,
which directly follow it. That is ordinary causal attention with more queries than keys, so it needs no mask:

    a - b - c - d        keys    queries
         \               a b     a b c d e
          e              c d     c d
                         e       e

A query thus gets one partial output from each node on its path. Each part comes with the log-sum-exp of its scores,
which says how much of the query's whole softmax that part holds. Their weighted mean is the exact output.

Shapes: Q queries, N keys, H query heads, G key/value heads, D head size. A block has q queries and n keys, and its
backward may cut the queries into B ranges.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices
from rwx_lightning.models.attention.kept import Kept
from rwx_lightning.workarounds.cpu_flash_attention import flash_backward, flash_forward

# These bound one backward call. The allocator would map fresh memory for each output if they were larger.
_KEYS_PER_STRIP = 256
_QUERIES_PER_RANGE = 2048


class Block(NamedTuple):
    """The keys and the queries of one call of the flash kernel."""

    keys: slice
    queries: slice
    causal: bool  # Whether the first queries are the keys' own tokens. If not, every query sees every key.
    ranges: int = 1  # The backward takes the queries as a batch of this many equal ranges.


class BlockAttention:
    """Plain causal attention over a tree, on CPU."""

    def __init__(self, subtree_end: Indices, queries: Indices) -> None:
        tokens = len(subtree_end)
        is_query = np.zeros(tokens, bool)
        is_query[queries] = True

        # A node is also cut where queries begin or end, so that either all of its tokens are queries or none is.
        ends_node = (np.diff(subtree_end) != 0) | np.diff(is_query)
        borders = np.flatnonzero(ends_node) + 1
        key_starts = np.append(0, borders)
        key_stops = np.append(borders, tokens)
        query_starts = np.searchsorted(queries, key_starts)
        query_stops = np.searchsorted(queries, subtree_end[key_starts])

        nodes = np.stack([key_starts, key_stops, query_starts, query_stops], axis=1).tolist()
        self.blocks = [
            Block(slice(key_start, key_stop), slice(query_start, query_stop), causal=bool(is_query[key_start]))
            for key_start, key_stop, query_start, query_stop in nodes
            if query_start < query_stop
        ]

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        sinks: Tensor | None,
        kept: Kept | None = None,
    ) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D] -> [1, H, Q, D]"""
        assert sinks is None, "The flash kernel has no sinks."
        output: Tensor = _AttendByBlocks.apply(query, key, value, self.blocks, scale, kept or Kept())
        return output


class _AttendByBlocks(torch.autograd.Function):
    """Merges the blocks' outputs in the forward, and adds up their gradients in the backward."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], scale: float | None, kept: Kept
    ) -> Tensor:
        output, log_sum_exp = kept.or_else(partial(_merged_blocks, query, key, value, blocks, scale))
        ctx.save_for_backward(query, key, value, output, log_sum_exp)
        ctx.blocks = blocks
        ctx.scale = scale
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, log_sum_exp = ctx.saved_tensors
        # The kernel's backward is slower in 16 bits than in 32.
        d_output, query, key, value, output = (
            tensor.to(log_sum_exp.dtype) for tensor in (d_output, query, key, value, output)
        )
        d_query = _accumulator(query)  # [1, H, Q, D]
        d_key = _accumulator(key)  # [1, G, N, D]
        d_value = _accumulator(value)  # [1, G, N, D]

        for block in _cut_for_threads(ctx.blocks, key_heads=key.shape[1]):
            # Given the merged output and log-sum-exp, a block's backward is its exact share of the whole.
            block_d_query, block_d_key, block_d_value = flash_backward(
                _query_ranges(d_output, block),
                _query_ranges(query, block),
                _repeated_keys(key, block),
                _repeated_keys(value, block),
                _query_ranges(output, block),
                _query_ranges(log_sum_exp, block),
                block.causal,
                ctx.scale,
            )
            _query_ranges(d_query, block).add_(block_d_query)  # [B, H, q / B, D]
            d_key[0, :, block.keys] += block_d_key.sum(0)  # [B, G, n, D] -> [G, n, D]
            d_value[0, :, block.keys] += block_d_value.sum(0)
        return d_query, d_key, d_value, None, None, None


def _merged_blocks(
    query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], scale: float | None
) -> tuple[Tensor, Tensor]:
    """The output, and the log-sum-exp of each query's scores."""
    output = _accumulator(query)  # [1, H, Q, D]
    log_sum_exp = output.new_full(output.shape[:3], -torch.inf)  # [1, H, Q]
    for block in blocks:
        keys, queries = block.keys, block.queries
        block_output, block_log_sum_exp = flash_forward(  # [1, H, q, D], [1, H, q]
            query[:, :, queries], key[:, :, keys], value[:, :, keys], block.causal, scale
        )
        earlier_log_sum_exp = log_sum_exp[:, :, queries]
        # The block's share of the softmax so far is block / (block + earlier), which in logs is a sigmoid.
        share = torch.sigmoid(block_log_sum_exp - earlier_log_sum_exp)  # [1, H, q]
        output[:, :, queries].lerp_(block_output.to(output.dtype), share[..., None])
        log_sum_exp[:, :, queries] = torch.logaddexp(earlier_log_sum_exp, block_log_sum_exp)
    return output.to(query.dtype), log_sum_exp


def _accumulator(like: Tensor) -> Tensor:
    """Zeros in the shape of `like` and at least float32, stored token by token as the projections are."""
    _, heads, tokens, head_size = like.shape
    dtype = torch.promote_types(like.dtype, torch.float32)
    return like.new_zeros(1, tokens, heads, head_size, dtype=dtype).transpose(1, 2)


def _query_ranges(per_query: Tensor, block: Block) -> Tensor:
    """A view of the block's queries as a batch: [1, H, Q, ...] -> [B, H, q / B, ...]."""
    return per_query[0, :, block.queries].unflatten(1, (block.ranges, -1)).transpose(0, 1)


def _repeated_keys(per_key: Tensor, block: Block) -> Tensor:
    """A view of the block's keys, once for each range of queries: [1, G, N, D] -> [B, G, n, D]."""
    return per_key[:, :, block.keys].expand(block.ranges, -1, -1, -1)


def _cut_for_threads(blocks: list[Block], key_heads: int) -> Iterator[Block]:
    """Blocks that do the same work and keep every thread busy.

    The kernel's backward gives each thread whole key/value heads, so 2 heads would leave 6 of 8 threads idle.
    As a batch of 4 ranges of queries, the same block is 8 jobs.
    """
    threads = torch.get_num_threads()
    ranges = threads // math.gcd(threads, key_heads)
    for block in blocks:
        if ranges == 1:
            yield block
        else:
            for strip in _strips(block):
                yield from _corner_and_rectangles(strip, ranges)


def _strips(block: Block) -> Iterator[Block]:
    """Cut a causal block by its keys, so that only a small corner of each strip is masked."""
    if not block.causal:
        yield block
        return
    for key_start in range(block.keys.start, block.keys.stop, _KEYS_PER_STRIP):
        key_stop = min(key_start + _KEYS_PER_STRIP, block.keys.stop)
        query_start = block.queries.start + key_start - block.keys.start  # Earlier queries see none of the strip.
        yield Block(slice(key_start, key_stop), slice(query_start, block.queries.stop), causal=True)


def _corner_and_rectangles(strip: Block, ranges: int) -> Iterator[Block]:
    """Cut a strip by its queries.

    Only queries that see every key can be batched. They make the rectangles, in multiples of `ranges`.
    The corner has the rest: the keys' own tokens, and the remainder.
    """
    keys, queries = strip.keys, strip.queries
    unmasked = queries.stop - queries.start
    if strip.causal:
        unmasked -= keys.stop - keys.start
    batched = unmasked - unmasked % ranges
    corner_stop = queries.stop - batched
    if queries.start < corner_stop:
        yield Block(keys, slice(queries.start, corner_stop), strip.causal)

    queries_per_call = _QUERIES_PER_RANGE * ranges
    for stop in range(queries.stop, corner_stop, -queries_per_call):
        start = max(stop - queries_per_call, corner_stop)
        yield Block(keys, slice(start, stop), causal=False, ranges=ranges)
