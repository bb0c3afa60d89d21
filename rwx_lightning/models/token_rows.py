"""Find the tokens that a model was never trained on, and train their rows of the embedding and the head.

A base model has often never seen the token that ends a turn in its chat template. All such tokens have nearly the same
row in the head, so no hidden state makes one likelier than the others, and LoRA in the layers cannot teach it to stop.

The rows are trained as LoRA too, with one factor frozen as a selector: it has a column for each token, which is 1 at
that token and 0 elsewhere. The other factor is then the update of those rows. PEFT's own `trainable_token_indices`
copies the whole head in every call, and needs the weights before they are sharded.

Shapes: V vocabulary, E hidden size, K tokens whose rows are trained.
"""

from collections.abc import Sequence
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

# A row is untrained if another is nearer than this share of the usual distance from the mean row. The token that ends
# a turn is at 0.02 in SmolLM2-135M and at 0.2 in its instruction-tuned version. Ordinary tokens are at about 0.9.
_UNTRAINED_WITHIN = 0.1

_ROWS_AT_ONCE = 4096


@torch.no_grad()
def untrained(head: Tensor, tokens: Sequence[int]) -> list[int]:
    """Those of the tokens that the head, [V, E], can hardly tell from another token."""
    tokens = [token for token in tokens if token < len(head)]
    sample = head[:: len(head) // _ROWS_AT_ONCE + 1].float()
    usual_distance = (sample - sample.mean(0)).norm(dim=1).median()

    rows = head[tokens].float()  # [K, E]
    distances = torch.cat([torch.cdist(rows, part.float()) for part in head.split(_ROWS_AT_ONCE)], dim=1)  # [K, V]
    to_nearest = distances.kthvalue(2).values  # The least distance is from the row to itself.
    is_untrained = to_nearest < _UNTRAINED_WITHIN * usual_distance
    return [token for token, verdict in zip(tokens, is_untrained.tolist(), strict=True) if verdict]


def layer_names(model: Any) -> list[str]:
    """Of the embedding and the head."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    return [name for name, module in model.named_modules() if module in layers]


@torch.no_grad()
def confine(layer: nn.Module, tokens: Sequence[int]) -> None:
    """Make a new LoRA layer of rank K, on the embedding or the head, train the rows of these tokens and no others."""
    selector, update = _factors(layer)
    selector.requires_grad_(False).zero_()
    update.zero_()
    by_token = selector.T if isinstance(layer, lora.Embedding) else selector  # [V, K]
    by_token[list(tokens)] = torch.eye(len(tokens)).to(selector)


def _factors(layer: Any) -> tuple[nn.Parameter, nn.Parameter]:
    """The one that spans the vocabulary, and the other."""
    (adapter,) = layer.active_adapters
    if isinstance(layer, lora.Embedding):
        return layer.lora_embedding_A[adapter], layer.lora_embedding_B[adapter]  # [K, V], [E, K]
    return layer.lora_B[adapter].weight, layer.lora_A[adapter].weight  # [V, K], [K, E]


def selected_by(factor: Tensor) -> list[int]:
    """The tokens of a saved selector, [V, K] or [K, V]. Any other factor selects none."""
    by_column = factor.T if len(factor) > factor.shape[1] else factor  # [K, V]
    columns, tokens = by_column.nonzero().T
    if columns.tolist() != list(range(len(by_column))):
        return []
    return tokens.tolist()
