"""Tree attention on CPU: one dense flash-attention call per node of the tree, merged by log-sum-exp.

Shapes: Q queries, N keys, H query heads, G key/value heads, D head size.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices

# These are private, but the public operator returns no log-sum-exp and FlexAttention has no CPU backward.
_forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward

# Keys to a strip, and queries to a thread, in one backward call. Larger outputs would each be mapped afresh.
_STRIP, _RANGE = 256, 2048


class Block(NamedTuple):
    keys: slice  # A node: a run of tokens with no fork.
    queries: slice  # Those in the node and below it.
    causal: bool  # The queries start with the node itself. Aligned top-left, so the rest see all of the node.


class BlockAttention:
    def __init__(self, subtree_end: Indices, queries: Indices) -> None:
        is_query = np.zeros(len(subtree_end), bool)
        is_query[queries] = True
        borders = np.flatnonzero((np.diff(subtree_end) != 0) | np.diff(is_query)) + 1
        starts, stops = np.append(0, borders), np.append(borders, len(subtree_end))
        firsts, lasts = np.searchsorted(queries, starts), np.searchsorted(queries, subtree_end[starts])
        self.blocks = [
            Block(slice(start, stop), slice(first, last), bool(is_query[start]))
            for start, stop, first, last in np.stack([starts, stops, firsts, lasts], axis=1).tolist()
            if first < last
        ]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, sinks: None) -> Tensor:
        """[1, H, Q, D], [1, G, N, D], [1, G, N, D] -> [1, H, Q, D]"""
        output: Tensor = _Attend.apply(query, key, value, self.blocks, scale)
        return output


def _accumulator(like: Tensor) -> Tensor:
    """Zeros in at least float32, stored token by token as the projections are."""
    _, heads, tokens, size = like.shape
    return like.new_zeros(1, tokens, heads, size, dtype=torch.promote_types(like.dtype, torch.float32)).transpose(1, 2)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: list[Block], scale: float | None
    ) -> Tensor:
        output = _accumulator(query)
        lse = output.new_full(output.shape[:3], -torch.inf)  # [1, H, Q]
        for keys, queries, causal in blocks:
            part, part_lse = _forward(
                query[:, :, queries], key[:, :, keys], value[:, :, keys], 0.0, causal, scale=scale
            )
            output[:, :, queries].lerp_(part.to(output.dtype), torch.sigmoid(part_lse - lse[:, :, queries])[..., None])
            lse[:, :, queries] = torch.logaddexp(lse[:, :, queries], part_lse)
        output = output.to(query.dtype)
        ctx.save_for_backward(query, key, value, output, lse)
        ctx.blocks, ctx.scale = blocks, scale
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *saved, lse = ctx.saved_tensors
        # In 16 bits this kernel is slower than in 32.
        grad, query, key, value, output = (tensor.to(lse.dtype) for tensor in (grad, *saved))
        d_query, d_key, d_value = map(_accumulator, (query, key, value))
        # The kernel gives each thread whole key/value heads. A batch of query ranges makes them come out even.
        ways = torch.get_num_threads() // math.gcd(torch.get_num_threads(), key.shape[1])
        for (keys, queries, causal), batch in (part for block in ctx.blocks for part in _batched(block, ways)):
            g, q, o, total, d_q_all = (
                tensor[0, :, queries].unflatten(1, (batch, -1)).transpose(0, 1)
                for tensor in (grad, query, output, lse, d_query)
            )
            k, v = (tensor[:, :, keys].expand(batch, -1, -1, -1) for tensor in (key, value))
            # Given the merged output and log-sum-exp, a block's backward is its exact share of the whole.
            d_q, d_k, d_v = _backward(g, q, k, v, o, total, 0.0, causal, scale=ctx.scale)
            d_q_all += d_q
            d_key[0, :, keys] += d_k.sum(0)
            d_value[0, :, keys] += d_v.sum(0)
        return d_query, d_key, d_value, None, None


def _batched(block: Block, ways: int) -> Iterator[tuple[Block, int]]:
    """Cut a block into small causal corners, and rectangles whose queries divide into `ways` equal ranges."""
    keys, queries, causal = block
    if ways == 1:
        yield block, 1
        return
    strip = _STRIP if causal else keys.stop - keys.start
    for start in range(keys.start, keys.stop, strip):
        part = slice(start, min(start + strip, keys.stop))
        first = queries.start + start - keys.start
        rectangle = (queries.stop - first - (part.stop - start) * causal) // ways * ways
        if first < queries.stop - rectangle:
            yield Block(part, slice(first, queries.stop - rectangle), causal), 1
        for stop in range(queries.stop, queries.stop - rectangle, -_RANGE * ways):
            yield Block(part, slice(max(stop - _RANGE * ways, queries.stop - rectangle), stop), False), ways
