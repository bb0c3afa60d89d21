"""Fit a pass's activations to the budget of a full micro-batch, under activation checkpointing.

A short pass uses the room that is left to recompute less. A session that is longer than the budget makes room: it runs
its MLPs and norms in tiles, and leaves some of its layers' inputs in host memory until the backward.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from torch.autograd.graph import save_on_cpu
from transformers import PreTrainedModel

from rwx_lightning.models import families
from rwx_lightning.models.token_tiles import in_tiles

# However large the budget, no rank holds a layer's full activations for more than this many tokens.
_MAX_ROOM = 32_768


class ActivationBudget:
    """What a pass of some number of tokens does with each of `layers`, when `ranks` share a budget of `max_tokens`."""

    def __init__(self, layers: int, max_tokens: int, ranks: int = 1) -> None:
        self._layers = layers
        self._max_tokens = max_tokens
        self.room = min(max_tokens, _MAX_ROOM * ranks)  # In tokens. A longer pass runs in tiles.

    def is_exceeded_by(self, tokens: int) -> bool:
        return self._layers > 0 and tokens > self._max_tokens

    def spared_layers(self, tokens: int) -> int:
        """How many of the last layers keep their activations, and are not computed again.

        The backward of a full micro-batch holds one layer's activations anyway. A quarter of one can keep four.
        """
        return min(self._layers, max(1, self.room // tokens))

    def layers_on_host(self, tokens: int) -> int:
        """How many of the first layers move their input, so that the others' take a full micro-batch's room."""
        on_device = max(1, self._layers * self._max_tokens // tokens)
        return max(0, self._layers - on_device)


class Activations:
    """Applies the budget to those of a decoder's layers that are checkpointed."""

    def __init__(self, decoder: PreTrainedModel, max_tokens: int, ranks: int) -> None:
        self._decoder = decoder
        self._ranks = ranks
        self._layers: list[Any] = [
            layer for layer in families.layers_of(decoder) if getattr(layer, "gradient_checkpointing", False)
        ]
        parts = families.parts_to_tile(decoder) if self._layers else []
        self._tiled_parts = [part for part in parts if "forward" not in vars(part)]  # Else it is no longer stock.
        self.budget = ActivationBudget(len(self._layers), max_tokens, ranks)

    def tiling(self) -> AbstractContextManager[None]:
        """The block must enclose the backward too."""
        return in_tiles(self._tiled_parts, beyond=self.budget.room // self._ranks)

    @contextmanager
    def of_pass(self, tokens: int) -> Iterator[None]:
        """For the forward of a pass that reads this many tokens."""
        first_spared = len(self._layers) - self.budget.spared_layers(tokens)
        with ExitStack() as changes:
            for layer in self._layers[first_spared:]:
                changes.enter_context(patch.object(layer, "gradient_checkpointing", False))
            for layer in self._layers[: self.budget.layers_on_host(tokens)]:
                changes.enter_context(patch.object(layer, "forward", partial(self._saving_on_host, layer.forward)))
            yield

    def _saving_on_host(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A checkpointed layer saves only its input."""
        with save_on_cpu(pin_memory=self._decoder.device.type == "cuda"):
            return forward(*args, **kwargs)
