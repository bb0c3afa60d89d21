"""Tree attention on CPU: one dense flash-attention call per node of the tree, merged by log-sum-exp.

Shapes: Q queries, N keys, H query heads, G key/value heads, D head size.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices

# These are private, but the public operator returns no log-sum-exp and FlexAttention has no CPU backward.
_forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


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

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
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
        query, key, value, output, lse = ctx.saved_tensors
        d_query, d_key, d_value = map(_accumulator, (query, key, value))
        for keys, queries, causal in ctx.blocks:
            # Given the merged output and log-sum-exp, a block's backward is its exact share of the whole.
            g, q, o, total = (tensor[:, :, queries] for tensor in (grad, query, output, lse))
            d_q, d_k, d_v = _backward(g, q, key[:, :, keys], value[:, :, keys], o, total, 0.0, causal, scale=ctx.scale)
            d_query[:, :, queries] += d_q
            d_key[:, :, keys], d_value[:, :, keys] = d_k, d_v
        return d_query, d_key, d_value, None, None
