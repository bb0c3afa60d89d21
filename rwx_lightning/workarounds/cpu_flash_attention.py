"""PyTorch's flash-attention kernel for CPU, with the log-sum-exp that its public wrapper drops.

Attention over separate sets of keys can be merged only through each query's log-sum-exp of scores.
`scaled_dot_product_attention` does not return it, and FlexAttention, which does, has no backward on CPU.

Shapes: B batch, Q queries, N keys, H query heads, G key/value heads, D head size.
"""

import torch
from torch import Tensor

_forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward

_NO_DROPOUT = 0.0


def flash_forward(
    query: Tensor, key: Tensor, value: Tensor, causal: bool, scale: float | None
) -> tuple[Tensor, Tensor]:
    """[B, H, Q, D], [B, G, N, D], [B, G, N, D] -> the output [B, H, Q, D] and the log-sum-exp [B, H, Q].

    With `causal`, query i sees keys 0 to i, so any queries after the first N see every key.
    """
    output, log_sum_exp = _forward(query, key, value, _NO_DROPOUT, causal, scale=scale)
    return output, log_sum_exp


def flash_backward(
    d_output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sum_exp: Tensor,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the query, the key and the value.

    `output` and `log_sum_exp` may be those of attention over more keys. The result is then these keys' exact share.
    """
    d_query, d_key, d_value = _backward(
        d_output, query, key, value, output, log_sum_exp, _NO_DROPOUT, causal, scale=scale
    )
    return d_query, d_key, d_value
