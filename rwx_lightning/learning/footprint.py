"""Estimate the memory that one rank needs, from the shapes of a model's weights. docs/scale.md has the formula.

A matrix's **width** is its inputs plus its outputs. A layer keeps about that many numbers for each token.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from torch import nn

from rwx_lightning.learning.chunks import logits_at_once
from rwx_lightning.models import families
from rwx_lightning.models.activations import ActivationBudget
from rwx_lightning.models.readiness import without_peft_wrapper
from rwx_lightning.models.token_tiles import tile_size

_FLOAT32 = _INT32 = 4
_FOUR_BITS = 0.53  # In bytes, with the scales.

# What the backward holds, as multiples of a width. These are fitted to benchmarks/memory.py.
_MLP_BACKWARD = 0.5
_ATTENTION_BACKWARD = 0.6
_COPIES_OF_TARGETS = 3  # Their hidden states, the gradient of those, and that gradient scaled.
_COPIES_OF_LOGITS = 5


@dataclass(frozen=True)
class ModelSizes:
    """Counts of weights, and of the numbers that a token leaves in a layer."""

    frozen: int
    trained: int
    outside_layers: int  # The weights of the embedding and the head.
    largest_layer: int
    head: int
    vocabulary: int
    layers: int
    hidden: int
    attention_width: int  # Of all that is not the MLP.
    mlp_width: int
    output_width: int  # Of attention's heads.
    key_width: int  # Of keys and values together.
    chosen_keys: int  # By a sparse layer's indexer, for each token.

    @classmethod
    def of(cls, model: Any) -> Self:
        """`model` has its adapter, and may be a frame without weights."""
        base = without_peft_wrapper(model)
        config = base.config.get_text_config()
        layers = [module for module in base.modules() if families.is_layer(module)] or [base.base_model]
        total = _count(model)
        trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        widths = [_widths(layer, families.experts_per_token(config)) for layer in layers]
        heads = config.num_attention_heads
        head_size = families.head_size(config)
        head = base.get_output_embeddings().weight
        return cls(
            frozen=total - trained,
            trained=trained,
            outside_layers=total - sum(map(_count, layers)),
            largest_layer=max(map(_count, layers)),
            head=head.numel(),
            vocabulary=len(head),
            layers=len(layers),
            hidden=config.hidden_size,
            attention_width=max(attention for attention, _ in widths),
            mlp_width=max(mlp for _, mlp in widths),
            output_width=heads * head_size,
            key_width=2 * getattr(config, "num_key_value_heads", heads) * head_size,
            chosen_keys=families.chosen_keys(config),
        )


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _widths(layer: nn.Module, experts_per_token: int) -> tuple[int, int]:
    """Of the layer's attention, and of its MLP. An adapter adds next to nothing."""
    attention = mlp = 0
    for name, weight in layer.named_parameters():
        if weight.dim() < 2 or "lora_" in name:
            continue
        width = sum(weight.shape[-2:])
        if families.is_stacked_by_expert(name, weight):
            mlp += width * experts_per_token
        elif families.is_in_feed_forward(name):
            mlp += width
        else:
            attention += width
    return attention, mlp


class Layout(NamedTuple):
    """How a run is spread, in the terms of its `trainer` settings."""

    strategy: str = "ddp"
    devices: int = 1
    nodes: int = 1
    context_parallel: int = 1

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes

    @property
    def shards(self) -> int:
        return {"ddp": 1, "hsdp": self.devices, "fsdp": self.ranks}[self.strategy]


@dataclass(frozen=True)
class Footprint:
    """A run whose largest micro-batch has these `tokens` and `targets`."""

    model: ModelSizes
    tokens: int
    targets: int
    max_tokens: int
    checkpoints_activations: bool = True
    in_bf16: bool = True
    in_4_bits: bool = False
    has_moments: bool = True  # Whether the optimizer is Adam.
    has_teacher_copy: bool = True  # Whether the teacher is frozen or averaged.
    lends_keys: bool = False  # Whether a live teacher borrows the student's.
    on_cpu: bool = False

    def total(self, layout: Layout) -> float:
        """In bytes, like all that follows."""
        return self.weights(layout) + self.working_copies(layout) + self.activations(layout)

    def weights(self, layout: Layout) -> float:
        """With their gradients, the optimizer's state and the teacher's copy."""
        model = self.model
        frozen: float = model.frozen * self._number
        if self.in_4_bits:
            frozen = model.outside_layers * self._number + (model.frozen - model.outside_layers) * _FOUR_BITS
        copies = 2 + 2 * self.has_moments + self.has_teacher_copy
        return (frozen + copies * model.trained * _FLOAT32) / layout.shards

    def working_copies(self, layout: Layout) -> float:
        """The weights that are gathered or cast for a pass, and the buffers of their gradients."""
        model = self.model
        head = 0
        if self._trains_all:  # The sum of the chunks' gradients, the latest one, and the teacher's head.
            head = (2 + self.has_teacher_copy) * model.head * _FLOAT32
        if layout.shards == 1:
            has_buckets = layout.ranks > 1
            return head + model.trained * (_FLOAT32 * has_buckets + self._number * self.in_bf16)
        # One layer runs, the next has arrived, and that has come through a buffer.
        gathered = 3 * model.largest_layer * self._number + model.outside_layers * self._residual
        if not self._trains_all:
            return gathered
        return head + gathered + (model.largest_layer * 2 + model.outside_layers) * _FLOAT32

    def activations(self, layout: Layout) -> float:
        """The peak is in the loss, or in the backward of the last layer that reads every token."""
        model = self.model
        ranks = layout.context_parallel
        budget = self._budget(layout)
        own_tokens = math.ceil(self.tokens / ranks)

        attention = model.attention_width * self._number
        mlp = model.mlp_width * self._number
        tile = 0.0
        if self.checkpoints_activations and self.tokens > budget.room:
            kept = attention
            backward = _ATTENTION_BACKWARD * attention
            tile = tile_size(self.on_cpu) * (1 + _MLP_BACKWARD) * mlp
        else:
            norms = 3 * model.hidden * _FLOAT32 * self.in_bf16  # They keep their input in 32 bits.
            kept = attention + mlp + norms
            backward = _MLP_BACKWARD * mlp

        whole_layers = model.layers
        if self.checkpoints_activations:
            whole_layers = budget.spared_layers(self.tokens)
        carried = (model.layers - whole_layers) * self._carried_by_layer(budget, ranks) - self._moved_to_host(budget)
        held = own_tokens * (carried + whole_layers * kept)

        lent = own_tokens * model.layers * model.key_width * self._number * self.lends_keys
        logits = min(logits_at_once(self.on_cpu), self.targets * model.vocabulary)
        loss = _COPIES_OF_TARGETS * self.targets * model.hidden * self._residual + _COPIES_OF_LOGITS * logits * _FLOAT32
        return held + max(own_tokens * backward + tile, loss, lent)

    def on_host(self, layout: Layout) -> float:
        """The layers' inputs that wait in host memory."""
        return self.tokens / layout.context_parallel * self._moved_to_host(self._budget(layout))

    def _budget(self, layout: Layout) -> ActivationBudget:
        layers = self.model.layers * self.checkpoints_activations
        return ActivationBudget(layers, self.max_tokens, layout.context_parallel)

    def _carried_by_layer(self, budget: ActivationBudget, ranks: int) -> int:
        """For each of a rank's tokens, from a checkpointed layer's forward to its backward."""
        model = self.model
        layer_input = model.hidden * self._residual
        has_flex_attention = not (self.on_cpu or model.chosen_keys)
        if has_flex_attention or budget.is_exceeded_by(self.tokens):
            return layer_input
        # The other kernels keep their output. An indexer keeps its choices, for every rank's tokens.
        return layer_input + model.output_width * self._number + ranks * model.chosen_keys * _INT32

    def _moved_to_host(self, budget: ActivationBudget) -> int:
        """For each token."""
        if self.on_cpu:
            return 0
        return budget.layers_on_host(self.tokens) * self.model.hidden * self._residual

    @property
    def _trains_all(self) -> bool:
        return self.model.trained > self.model.frozen

    @property
    def _number(self) -> int:
        """The bytes of an activation, or of a frozen weight."""
        return 2 if self.in_bf16 else _FLOAT32

    @property
    def _residual(self) -> int:
        """What passes from layer to layer has the embedding's precision."""
        return _FLOAT32 if self._trains_all else self._number
