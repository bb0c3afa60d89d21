"""Run the kernels of recurrent layers over a prefix tree: short convolutions, gated delta rules and Mamba-2's scan.

The rest of such a layer treats each token on its own, and runs once over the whole tree. A kernel is the model's own,
called for one node at a time. The node starts from its parent's final state, and gradients flow back through that.

Shapes: N tokens in the tree; C channels, W the convolution's width.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rwx_lightning.batching.tree import Tree

Kernel = Callable[..., Any]
Scan = Callable[..., tuple[Tensor, Tensor]]  # From a node's inputs and a state, to its output and its final state.

# The backward of Transformers' own scans is quadratic in a call's length, and a call on a CPU costs little.
_MAX_SCAN_ON_CPU = 512


def convolution(kernel: Kernel, tree: Tree, inputs: Tensor, weight: Tensor, *args: Any, **options: Any) -> Tensor:
    """[1, C, N], [C, W] -> [1, C, N]. One call, in which each node follows a copy of its last W - 1 ancestors."""
    lead = weight.shape[-1] - 1
    zero_row = len(tree)
    rows, is_own = [], []
    for node in tree.nodes():
        size = lead + len(node)
        rows.append(np.pad(node.path[-size:], (max(0, size - len(node.path)), 0), constant_values=zero_row))
        is_own.append(np.arange(size) >= lead)
    fed_rows = torch.as_tensor(np.concatenate(rows), device=inputs.device)
    own_rows = torch.as_tensor(np.flatnonzero(np.concatenate(is_own)), device=inputs.device)

    fed = pad(inputs.mT, (0, 0, 0, 1)).index_select(1, fed_rows)  # Token by token, so that whole rows are copied.
    output: Tensor = kernel(fed.mT, weight, *args, **options)
    return output.mT.index_select(1, own_rows).mT


def delta_rule(
    kernel: Kernel, tree: Tree, query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """The names are Transformers': `g` is the decay, and `beta` the strength of a write. Each is [1, N, ...]."""

    def scan(query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, state: Tensor | None) -> Any:
        carried = {"initial_state": state, "output_final_state": True}
        return kernel(query, key, value, g=g, beta=beta, **options | carried)

    return _node_by_node(scan, tree, [query, key, value, g, beta]), None


def mamba_scan(
    kernel: Kernel,
    tree: Tree,
    inputs: Tensor,
    steps: Tensor,
    decay: Tensor,
    writes: Tensor,
    reads: Tensor,
    **options: Any,
) -> Tensor:
    """Mamba-2's x, dt, A, B and C. All but `decay` are [1, N, ...]."""

    def scan(inputs: Tensor, steps: Tensor, writes: Tensor, reads: Tensor, state: Tensor | None) -> Any:
        carried = {"initial_states": state, "return_final_states": True}
        return kernel(inputs, steps, decay, writes, reads, **options | carried)

    return _node_by_node(scan, tree, [inputs, steps, writes, reads])


def fused_mamba(*_: Any, **__: Any) -> None:
    """This kernel cannot start from a convolution's state. Given None, the layer calls the two separate ones."""


def _node_by_node(scan: Scan, tree: Tree, inputs: Sequence[Tensor]) -> Tensor:
    max_length = _MAX_SCAN_ON_CPU if inputs[0].device.type == "cpu" else len(tree)
    nodes = list(tree.nodes(max_length))
    sizes = [len(node) for node in nodes]
    states: dict[int, Tensor] = {}  # By the length of the path so far. A later branch replaces an earlier one's.
    outputs = []
    for node, *parts in zip(nodes, *(tensor.split(sizes, dim=1) for tensor in inputs), strict=True):
        output, states[len(node.path)] = scan(*parts, states.get(node.depth))
        outputs.append(output)
    return torch.cat(outputs, dim=1)


# By their names in Transformers' modelling files. Each takes that file's kernel and the tree, and then its arguments.
OVER_TREES: dict[str, Kernel] = {
    "causal_conv1d_fn": convolution,
    "torch_chunk_gated_delta_rule": delta_rule,
    "chunk_kimi_delta_attention": delta_rule,
    "mamba2_chunk_scan": mamba_scan,
    "mamba2_split_conv1d_scan_combined": fused_mamba,
}
