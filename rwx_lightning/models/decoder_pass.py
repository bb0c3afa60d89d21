"""One forward pass of a stock Transformers decoder over tokens that do not form one plain sequence.

Tokens meet one another only in attention and in recurrent kernels. So the decoder is given the tokens as one row, each
with its own position, and only those are replaced. `tree_decoder.py` replaces them, and a subclass says which keys
there are and which of them each token sees.

Nothing attends to the output of the last layer, so that is computed only for the tokens that are read.

Shapes: F tokens fed to the decoder, R of them read, T reads; H query heads, G key/value heads, D head size,
E hidden size.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import PreTrainedModel

from rwx_lightning.batching.plan import Indices
from rwx_lightning.models.attention.kept import Kept
from rwx_lightning.models.attention.kernels import Attention, AttentionKind


def _alike(query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """The kernels need one dtype and one head size.

    Under autocast, rotary embeddings promote queries and keys to float32. In latent attention, values have a size of
    their own. Padding with zeros changes no score.
    """
    size = max(query.shape[-1], value.shape[-1])
    cast = [states.to(value.dtype) for states in (query, key, value)]
    return [pad(states, (0, size - states.shape[-1])) if states.shape[-1] < size else states for states in cast]


class DecoderPass(ABC):
    """Feeds `tokens` at `positions`, and gives the hidden states of the rows in `reads`, which may repeat."""

    def __init__(self, decoder: PreTrainedModel, tokens: np.ndarray, positions: Indices, reads: Indices) -> None:
        self._decoder = decoder
        self._tokens = tokens  # [F]
        self._positions = positions  # [F]
        self._reads = reads  # [T]
        self._read_rows = self._tensor(np.unique(reads))  # [R]
        self._attentions: dict[tuple[AttentionKind, bool], Attention] = {}
        self._kept: defaultdict[Hashable, Kept] = defaultdict(Kept)

    @abstractmethod
    def _all_keys_and_values(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """What this layer's kernel attends over, given the keys and values of the fed tokens, [1, G, F, D]."""

    @abstractmethod
    def _new_attention(self, kind: AttentionKind, rows: Indices, device: torch.device) -> Attention:
        """A kernel whose queries are these rows of the fed tokens."""

    def run(self) -> Tensor:
        """[T, E]. The decoder must be `reading_trees`."""
        output = self._decoder(
            input_ids=self._tensor(self._tokens)[None],  # [1, F]
            position_ids=self._tensor(self._positions)[None],  # [1, F]
            use_cache=False,
            tree_pass=self,  # Transformers hands this on to each layer's attention.
        )
        hidden: Tensor = output.last_hidden_state[0]  # [F, E]
        return hidden.index_select(0, self._tensor(self._reads))

    def attend(
        self,
        layer: int,
        kind: AttentionKind,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        sinks: Tensor | None,
    ) -> Tensor:
        """One layer's attention: [1, H, F, D], [1, G, F, D], [1, G, F, D] -> [1, F, H, D]."""
        value_size = value.shape[-1]
        scale = scale or query.shape[-1] ** -0.5
        query, key, value = _alike(query, key, value)
        key, value = self._all_keys_and_values(layer, key, value)

        is_last_layer = layer == self._decoder.config.num_hidden_layers - 1
        attention = self._attention(kind, is_last_layer, query.device)
        if not is_last_layer:
            kept = self.kept_for(layer)
            return attention(query, key, value, scale, sinks, kept)[..., :value_size].transpose(1, 2)
        output = attention(self.keep_read(query, dim=2), key, value, scale, sinks)  # [1, H, R, D]
        return self.pad_unread(output[..., :value_size].transpose(1, 2))

    def kept_for(self, part: Hashable) -> Kept:
        """Where a part of a layer keeps its result. With no backward to come, nothing holds on to that."""
        return self._kept[part] if torch.is_grad_enabled() else Kept()

    def keep_read(self, states: Tensor, dim: int) -> Tensor:
        """Only the tokens that are read: F -> R along `dim`."""
        return states.index_select(dim, self._read_rows)

    def pad_unread(self, states: Tensor) -> Tensor:
        """[1, R, ...] -> [1, F, ...], with zeros for the tokens that are not read."""
        padded = states.new_zeros(1, len(self._tokens), *states.shape[2:])
        return padded.index_copy_(1, self._read_rows, states)

    def _attention(self, kind: AttentionKind, is_last_layer: bool, device: torch.device) -> Attention:
        """The kernel for such a layer. Setting one up costs a walk of the tokens, so layers share it."""
        if kind.chosen is None and (kind, is_last_layer) in self._attentions:
            return self._attentions[kind, is_last_layer]
        rows = np.unique(self._reads) if is_last_layer else np.arange(len(self._tokens))
        attention = self._new_attention(kind, rows, device)
        if kind.chosen is None:  # An indexer's choices are large, and differ from layer to layer.
            self._attentions[kind, is_last_layer] = attention
        return attention

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._decoder.device)
