"""From hidden states to logits.

Shapes: T targets, E hidden size, V vocabulary.
"""

from copy import copy

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel


class Head:
    """Hidden states to logits. The scale and cap are read from the config, and checked by the start-up probe."""

    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config.get_text_config()
        self.linear: nn.Module = model.get_output_embeddings()
        self.vocabulary: int = model.get_output_embeddings().weight.shape[0]
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)
        self._weights: dict[str, Tensor] = {}  # In a snapshot, these replace those of the same names.

    def __call__(self, hidden: Tensor) -> Tensor:
        """[T, E] -> [T, V], in at least float32."""
        weights = self._weights
        logits: Tensor = torch.func.functional_call(self.linear, weights, hidden) if weights else self.linear(hidden)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self._scale != 1:
            logits = logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits

    def snapshot(self) -> "Head":
        """The head with its trained weights as they are now."""
        head, weights = copy(self), self.linear.named_parameters()
        head._weights = {name: weight.detach().clone() for name, weight in weights if weight.requires_grad}
        return head
