"""From hidden states to logits.

Shapes: T targets, E hidden size, V vocabulary.
"""

from copy import copy

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from rwx_lightning.distributed.context import ALONE, ContextGroup
from rwx_lightning.models import families


class Head:
    """A model's output layer, with the scale and the cap that the model puts on its logits.

    Those two are read from the config. The start-up probe refuses a model that does anything else to its logits.
    """

    def __init__(self, model: PreTrainedModel, context: ContextGroup = ALONE) -> None:
        self.context = context  # Its ranks have the same hidden states, and share the work of the loss.
        config = model.config.get_text_config()
        self.linear: nn.Module = model.get_output_embeddings()
        self.vocabulary: int = model.get_output_embeddings().weight.shape[0]
        self._scale = families.logit_scale(config)
        self._cap = families.logit_cap(config)
        self._snapshot_weights: dict[str, Tensor] = {}  # These replace the layer's weights of the same names.

    def __call__(self, hidden: Tensor) -> Tensor:
        """[T, E] -> [T, V], in at least float32."""
        logits: Tensor
        if self._snapshot_weights:
            logits = torch.func.functional_call(self.linear, self._snapshot_weights, hidden)
        else:
            logits = self.linear(hidden)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self._scale != 1:
            logits = logits * self._scale
        if self._cap:
            logits = torch.tanh(logits / self._cap) * self._cap
        return logits

    def snapshot(self) -> "Head":
        """A head that keeps the trained weights as they are now, whatever happens to the model later."""
        head = copy(self)
        head._snapshot_weights = {
            name: weight.detach().clone() for name, weight in self.linear.named_parameters() if weight.requires_grad
        }
        return head
