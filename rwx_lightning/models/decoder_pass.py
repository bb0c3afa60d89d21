"""One forward pass of a stock Transformers decoder over tokens that do not form one plain sequence.

Tokens meet one another only in attention and in recurrent kernels. So the decoder is given the tokens as one row, each
with its own position, and only those are replaced. `tree_decoder.py` replaces them, and a subclass says which keys
there are and which of them each token sees.

Nothing attends to the output of the last layer, so that is computed only for the tokens that are read.

Shapes: F tokens fed to the decoder, R of them read, T reads; H query heads, G key/value heads, D head size,
E hidden size. Under context parallelism a rank holds f of the F and r of the R, and attends with some of the heads.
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
from rwx_lightning.distributed.context import ALONE, ContextGroup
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


def _among_zeros(states: Tensor, rows: Tensor, length: int) -> Tensor:
    """[1, len(rows), ...] -> [1, length, ...]"""
    return states.new_zeros(1, length, *states.shape[2:]).index_copy_(1, rows, states)


class DecoderPass(ABC):
    """Feeds `tokens` at `positions`, and gives the hidden states of the rows in `reads`, which may repeat.

    If it `keeps_results`, a checkpointed layer keeps its attention's output, which takes memory and saves time.
    """

    def __init__(
        self,
        decoder: PreTrainedModel,
        tokens: np.ndarray,
        positions: Indices,
        reads: Indices,
        context: ContextGroup = ALONE,
        keeps_results: bool = True,
    ) -> None:
        self.context = context
        self._decoder = decoder
        self._tokens = tokens  # [F]
        self._positions = positions  # [F]
        self._reads = reads  # [T]
        self._read_rows = self._tensor(np.unique(reads))  # [R]
        self._attentions: dict[tuple[AttentionKind, bool], Attention] = {}
        self._keeps_results = keeps_results
        self._kept: defaultdict[Hashable, Kept] = defaultdict(Kept)

        self._run_length = context.run_length(len(tokens))  # f
        holders, self._reads_in_run = np.divmod(reads, self._run_length)  # Both [T]
        self._is_own_read = holders == context.rank  # [T]
        own_read_rows = np.unique(self._reads_in_run[self._is_own_read])
        if not len(own_read_rows):  # The last layer's weights need a gradient on every rank, if only of zeros.
            own_read_rows = np.zeros(1, np.int64)
        self._own_read_rows = self._tensor(own_read_rows)  # [r]

    @abstractmethod
    def _all_keys_and_values(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """What this layer's kernel attends over, given the keys and values of the fed tokens, [1, G, F, D]."""

    @abstractmethod
    def _new_attention(self, kind: AttentionKind, rows: Indices, device: torch.device) -> Attention:
        """A kernel whose queries are these rows of the fed tokens."""

    def run(self) -> Tensor:
        """[T, E]. The decoder must be `reading_trees`."""
        output = self._decoder(
            input_ids=self._tensor(self.context.own_run(self._tokens))[None],  # [1, f]
            position_ids=self._tensor(self.context.own_run(self._positions))[None],  # [1, f]
            use_cache=False,
            tree_pass=self,  # Transformers hands this on to each layer's attention.
        )
        hidden: Tensor = output.last_hidden_state[0].index_select(0, self._tensor(self._reads_in_run))  # [T, E]
        if self.context.size == 1:
            return hidden
        is_own_read = torch.as_tensor(self._is_own_read, device=hidden.device)
        return self.context.sum(hidden.where(is_own_read[:, None], 0))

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
        """One layer's attention: [1, H, f, D], [1, G, f, D], [1, G, f, D] -> [1, f, H, D]."""
        value_size = value.shape[-1]
        scale = scale or query.shape[-1] ** -0.5
        query, key, value = (
            self.context.to_own_heads(states, len(self._tokens)) for states in _alike(query, key, value)
        )
        if sinks is not None:
            sinks = self.context.own_heads(sinks)
        key, value = self._all_keys_and_values(layer, key, value)

        is_last_layer = layer == self._decoder.config.num_hidden_layers - 1
        attention = self._attention(kind, is_last_layer, query.device)
        if is_last_layer:
            of_read_rows = attention(query.index_select(2, self._read_rows), key, value, scale, sinks)  # [1, H, R, D]
            output = _among_zeros(of_read_rows.transpose(1, 2), self._read_rows, len(self._tokens))
        else:
            output = attention(query, key, value, scale, sinks, self.kept_for(layer)).transpose(1, 2)
        return self.context.to_own_tokens(output[..., :value_size])

    def kept_for(self, part: Hashable) -> Kept:
        """Where a part of a layer keeps its result. With no backward to come, nothing holds on to that."""
        if self._keeps_results and torch.is_grad_enabled():
            return self._kept[part]
        return Kept()

    def keep_read(self, states: Tensor) -> Tensor:
        """Only the tokens that are read: [1, f, ...] -> [1, r, ...]."""
        return states.index_select(1, self._own_read_rows)

    def pad_unread(self, states: Tensor) -> Tensor:
        """[1, r, ...] -> [1, f, ...], with zeros for the tokens that are not read."""
        return _among_zeros(states, self._own_read_rows, self._run_length)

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
