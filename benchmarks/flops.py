"""The floating-point operations that our LoRA step cannot do without.

Only matrix products count, at two operations to a multiply-add. What activation checkpointing repeats does not.
"""

import numpy as np
from transformers import PretrainedConfig

from benchmarks.setups import LORA_RANK
from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.batching.tree import Tree

# The matrix products that flash attention makes.
_ATTENTION_FORWARD_PRODUCTS = 2
_ATTENTION_BACKWARD_PRODUCTS = 5


def micro_batch_flops(config: PretrainedConfig, micro: MicroBatch) -> float:
    student, teacher = micro.student, micro.teacher
    total = _decoder_flops(config, student.positions, _read_positions(student), backward=True)
    if teacher:
        fed_positions = teacher.positions[micro.borrowed_from < 0]
        total += _decoder_flops(config, fed_positions, _read_positions(teacher), backward=False)

    # The student's targets go through the head forward and backward, and the teacher's only forward.
    head_products = 2 * len(micro.targets) + len(micro.faulty)
    return total + head_products * 2 * config.hidden_size * config.vocab_size


def _read_positions(tree: Tree) -> np.ndarray:
    """The positions of the tokens that predict a target."""
    return tree.positions[np.unique(tree.reads)]


def _decoder_flops(
    config: PretrainedConfig, fed_positions: np.ndarray, read_positions: np.ndarray, backward: bool
) -> float:
    hidden = config.hidden_size
    query_width = config.num_attention_heads * config.head_dim
    key_width = config.num_key_value_heads * config.head_dim

    # For one token in one layer.
    keys_and_values = 2 * _linear_flops(hidden, key_width, backward)
    queries_and_output = 2 * _linear_flops(hidden, query_width, backward)
    feed_forward = 3 * _linear_flops(hidden, config.intermediate_size, backward)

    attention_products = _ATTENTION_FORWARD_PRODUCTS
    if backward:
        attention_products += _ATTENTION_BACKWARD_PRODUCTS

    def layer_flops(query_positions: np.ndarray) -> float:
        """Every fed token needs a key and a value, but only these tokens need the rest of the layer."""
        pairs = float((query_positions + 1).sum())  # A token attends to its whole path, itself included.
        return (
            len(fed_positions) * keys_and_values
            + len(query_positions) * (queries_and_output + feed_forward)
            + pairs * attention_products * 2 * query_width
        )

    total = (config.num_hidden_layers - 1) * layer_flops(fed_positions) + layer_flops(read_positions)
    if backward:  # The embeddings are frozen, so the first layer's projections pass no gradient back to them.
        total -= len(fed_positions) * 2 * hidden * (query_width + 2 * key_width)
    return total


def _linear_flops(inputs: int, outputs: int, backward: bool) -> int:
    """For one token in a frozen linear layer with an adapter."""
    frozen = 2 * inputs * outputs
    adapter = 2 * LORA_RANK * (inputs + outputs)
    if backward:  # Both pass a gradient to their input, and the adapter's weights get one too.
        return 2 * frozen + 3 * adapter
    return frozen + adapter
