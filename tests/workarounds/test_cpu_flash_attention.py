"""The private CPU flash operators do what tree attention relies on, and nothing public does it yet."""

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention

from rwx_lightning.workarounds.cpu_flash_attention import flash_backward, flash_forward

SCALE = 0.3


@pytest.fixture
def inputs():
    """7 queries in 4 heads, and 5 keys and values in 2."""
    torch.manual_seed(0)
    return torch.randn(1, 4, 7, 16), torch.randn(1, 2, 5, 16), torch.randn(1, 2, 5, 16)


def dense(query, key, value, causal):
    scores = SCALE * query @ key.repeat_interleave(2, 1).mT
    if causal:
        scores = scores.masked_fill(~torch.ones(7, 5, dtype=torch.bool).tril(), -torch.inf)
    return scores.softmax(-1) @ value.repeat_interleave(2, 1), scores.logsumexp(-1)


@pytest.mark.parametrize("causal", [False, True])
def test_the_forward_returns_the_log_sum_exp_and_aligns_its_mask_at_the_first_key(inputs, causal):
    torch.testing.assert_close(flash_forward(*inputs, causal, SCALE), dense(*inputs, causal))


def test_the_backward_of_some_keys_is_their_share_of_the_whole(inputs):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    output, log_sum_exp = dense(*leaves, causal=False)
    d_output = torch.randn_like(output)
    expected = torch.autograd.grad(output, leaves, d_output)

    query, key, value = inputs
    merged = output.detach(), log_sum_exp.detach()
    shares = [
        flash_backward(d_output, query, key[:, :, keys], value[:, :, keys], *merged, False, SCALE)
        for keys in (slice(0, 2), slice(2, 5))
    ]
    d_queries, d_keys, d_values = zip(*shares, strict=True)
    torch.testing.assert_close((sum(d_queries), torch.cat(d_keys, 2), torch.cat(d_values, 2)), expected)


def test_flex_attention_still_has_no_backward_on_cpu(inputs):
    query, key, value = inputs
    with pytest.raises(NotImplementedError, match="backward on CPU"):
        flex_attention(query.requires_grad_(), key, value, enable_gqa=True)
