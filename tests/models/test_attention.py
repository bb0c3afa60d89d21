"""Trees and both attention routes, against dense attention under a mask built from the paths themselves."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import flex_attention

from rwx_lightning.batching.tree import build_tree, tree_size
from rwx_lightning.models.attention import cpu, flex
from rwx_lightning.models.attention.flex import TILE, FlexAttention, tree_block_mask
from rwx_lightning.models.attention.kernels import AttentionKind, attention_for
from rwx_lightning.tokenizing.paths import Span
from tests.harness import relative_error

PATHS = st.lists(st.lists(st.sampled_from([0, 1, 256]), min_size=2, max_size=8), min_size=1, max_size=8)
PLAIN = AttentionKind()


def spans_of(paths):
    return [Span(np.array(path, np.int32), 1, len(path)) for path in paths]


def dense_mask(tree, window=None):
    mask = torch.zeros(len(tree), len(tree), dtype=torch.bool)
    for place in map(torch.tensor, tree.places):
        causal = torch.ones(len(place), len(place), dtype=torch.bool).tril()
        mask[place[:, None], place] |= causal.triu(1 - window) if window else causal
    return mask


def random_case(seed):
    """A tree with several roots and nested forks, and a random part of it as queries."""
    draw = np.random.default_rng(seed)
    paths = [[]]
    for _ in range(7):
        parent = paths[draw.integers(len(paths))]
        prefix = parent[: draw.integers(len(parent) + 1)]
        branch = draw.integers(99, size=draw.integers(2, 400)).tolist()
        paths.append(prefix + branch)
    tree = build_tree(spans_of(paths[1:]))
    share_of_queries = 0.3 if seed % 2 else 1.0
    is_query = np.repeat(draw.random(len(tree)) < share_of_queries, 9)[: len(tree)]  # In runs of 9 tokens.
    queries = np.flatnonzero(is_query)
    torch.manual_seed(seed)
    query = torch.randn(1, 6, len(queries), 16)
    key = torch.randn(1, 2, len(tree), 16)
    value = torch.randn(1, 2, len(tree), 16)
    return tree, queries, [query, key, value]


def dense_attention(tree, queries, query, key, value, sinks=None, kind=PLAIN):
    key, value = key.repeat_interleave(3, 1), value.repeat_interleave(3, 1)
    scores = 0.3 * query @ key.mT
    if kind.softcap:
        scores = kind.softcap * torch.tanh(scores / kind.softcap)
    weights = scores.exp() * dense_mask(tree, kind.window)[queries]
    total = weights.sum(-1, keepdim=True)
    if kind.has_sinks:
        total = total + sinks.exp()[:, None, None]
    return weights @ value / total


@settings(derandomize=True, deadline=None, database=None)
@given(PATHS, st.booleans())
def test_a_tree_holds_every_path_and_each_prefix_once(paths, as_tree):
    tree = build_tree(spans_of(paths), as_tree)
    for path, place in zip(paths, tree.places, strict=True):
        assert tree.tokens[place].tolist() == path[:-1]
        assert tree.positions[place].tolist() == list(range(len(path) - 1))
    index = np.arange(len(tree))
    sees = (index <= index[:, None]) & (index[:, None] < tree.subtree_end)
    assert (sees == dense_mask(tree).numpy()).all()
    assert tree_size(spans_of(paths), as_tree) == len(tree)
    if as_tree:
        assert len(tree) == len({tuple(path[:length]) for path in paths for length in range(1, len(path))})
    else:
        assert all((np.diff(place) == 1).all() for place in tree.places)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "kind", [PLAIN, AttentionKind(window=300), AttentionKind(softcap=2.0), AttentionKind(window=9, has_sinks=True)]
)
def test_output_and_gradients(device, monkeypatch, seed, kind):
    monkeypatch.setattr(torch, "get_num_threads", lambda: [1, 4, 3][seed % 3])  # Decides how the backward is cut up.
    monkeypatch.setattr(cpu, "_QUERIES_PER_RANGE", 50)
    tree, queries, inputs = random_case(seed)
    if kind.has_sinks:
        inputs.append(torch.randn(6))
    kernel_inputs = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
    dense_inputs = [tensor.double().requires_grad_() for tensor in inputs]
    query, key, value = kernel_inputs[:3]
    sinks = kernel_inputs[3] if kind.has_sinks else None
    attention = attention_for(tree, queries, kind, torch.device(device))
    output = attention(query, key, value, 0.3, sinks)
    expected = dense_attention(tree, queries, *dense_inputs, kind=kind)
    upstream = torch.randn_like(expected)
    output.backward(upstream.to(output))
    expected.backward(upstream)
    assert relative_error(output.detach(), expected.detach()) < 1e-5
    for kernel_input, dense_input in zip(kernel_inputs, dense_inputs, strict=True):
        assert relative_error(kernel_input.grad, dense_input.grad) < 1e-5


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("window", [None, 300])
def test_the_cuda_block_mask_on_cpu(seed, window):
    tree, queries, inputs = random_case(seed)
    mask = tree_block_mask(tree, queries, window, torch.device("cpu"))
    output = flex_attention(*map(flex._padded, inputs), block_mask=mask, scale=0.3, enable_gqa=True)
    output = output[:, :, : len(queries)]
    assert relative_error(output, dense_attention(tree, queries, *inputs, kind=AttentionKind(window))) < 1e-5

    # The uncompiled kernel reads only the mask's function. The compiled one trusts its lists of tiles.
    dense = dense_mask(tree, window)[queries]
    for row in range(mask.kv_num_blocks.shape[-1]):
        partial = set(mask.kv_indices[0, 0, row, : mask.kv_num_blocks[0, 0, row]].tolist())
        whole = set(mask.full_kv_indices[0, 0, row, : mask.full_kv_num_blocks[0, 0, row]].tolist())
        assert not partial & whole
        for column, tile in enumerate(dense[row * TILE : (row + 1) * TILE].split(TILE, dim=1)):
            assert column in partial | whole or not tile.any()
            assert (column in whole) == bool(tile.all() and tile.shape == (TILE, TILE))


def test_the_cuda_route_compiled_for_cpu():
    """FlexAttention has a CPU forward, which runs the very call and tile lists that CUDA is given."""
    for seed in (0, 1, 3):
        tree, queries, inputs = random_case(seed)
        with torch.no_grad():
            output = FlexAttention(tree, queries, None, None, torch.device("cpu"))(*inputs, 0.3, None)
        assert relative_error(output, dense_attention(tree, queries, *inputs)) < 1e-5


def test_the_cuda_route_may_compile_more_variants_than_the_default(monkeypatch):
    limits = []

    def kernel(query, *args, **kwargs):
        limits.append(torch._dynamo.config.recompile_limit)  # The setting that the compiler itself reads.
        return query, None

    monkeypatch.setattr(flex, "_kernel", lambda: kernel)
    tree, queries, inputs = random_case(0)
    FlexAttention(tree, queries, None, None, torch.device("cpu"))(*inputs, 0.3, None)
    assert limits == [64]
    assert torch._dynamo.config.recompile_limit < 64


def test_the_cuda_route_compiles_once_for_the_probe_and_once_for_all_other_trees(monkeypatch):
    graphs = []
    counted = torch.compile(flex_attention, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(flex, "_kernel", lambda: counted)
    torch.compiler.reset()
    for tokens, targets in [(24, 10), (900, 400), (400, 1), (100, 20), (385, 128)]:
        tree = build_tree([Span(np.arange(tokens, dtype=np.int32), tokens - targets, tokens)])
        states = torch.randn(1, len(tree), 2, 16).transpose(1, 2)
        for queries in (np.arange(len(tree)), tree.reads):
            attention = FlexAttention(tree, queries, None, None, torch.device("cpu"))
            with torch.no_grad():
                attention(states[:, :, queries], states, states, 0.3, None)
    assert len(graphs) == 2


def test_the_cuda_route_with_a_window_a_cap_and_sinks(monkeypatch):
    """Uncompiled, since the CPU kernel returns no log-sum-exp."""
    monkeypatch.setattr(flex, "_kernel", lambda: flex_attention)
    tree, queries, inputs = random_case(1)
    sinks = torch.randn(6)
    kind = AttentionKind(window=50, softcap=2.0, has_sinks=True)
    output = FlexAttention(tree, queries, kind.window, kind.softcap, torch.device("cpu"))(*inputs, 0.3, sinks)
    assert relative_error(output, dense_attention(tree, queries, *inputs, sinks, kind)) < 1e-5
