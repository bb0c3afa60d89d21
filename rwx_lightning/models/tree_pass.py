"""One forward pass of a stock Transformers decoder over a prefix tree.

Tokens meet one another only in attention. So the decoder is given the tree's tokens as one row, each with its depth as
its position, and only its attention is replaced, by one that lets a token see just its ancestors. Each token then gets
the hidden state that it would have in a plain pass over its path. `tree_decoder.py` makes that replacement.

A pass also leaves out two kinds of work:

- It can borrow keys and values from an earlier pass with the same weights. If the student read `a b c` and the teacher
  must read `a b HINT c`, the student lends those of `a b` in each layer, and the teacher is fed only `HINT c`.
- Nothing attends to the output of the last layer, so that is computed only for the tokens that are read, which are
  those that predict a target.

Shapes: N tokens in the tree, F of them fed to the decoder, R of those read, L lent; T targets;
H query heads, G key/value heads, D head size, E hidden size.
"""

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree
from rwx_lightning.models.attention.kernels import Attention, AttentionKind, attention_for

KeysAndValues = dict[int, list[Tensor]]  # For each layer, the keys and then the values, both [1, G, tokens, D].


class TreePass:
    """One forward pass over a tree, by the student or the teacher.

    To lend, name tokens in `lend`: the pass stores their keys and values in `lent`. To borrow, set `fed` to false for
    some tokens, and give their keys and values, in the tree's order, as `borrowed`. The pass empties that as it goes.
    """

    def __init__(
        self,
        decoder: PreTrainedModel,
        tree: Tree,
        *,
        lend: Indices | None = None,
        lent: KeysAndValues | None = None,
        fed: np.ndarray | None = None,
        borrowed: KeysAndValues | None = None,
    ) -> None:
        self._decoder = decoder
        self._tree = tree
        self._attentions: dict[tuple[AttentionKind, bool], Attention] = {}

        if fed is None:
            fed = np.ones(len(tree), bool)
        self._fed_tokens = np.flatnonzero(fed)  # [F] Indexes in the tree.
        self._read_tokens = np.unique(tree.reads)  # [R] Indexes in the tree.
        self._read_rows = self._rows_of(self._read_tokens)  # [R]

        self._borrowed = borrowed or {}
        if borrowed:
            borrowed_then_fed = np.argsort(fed, kind="stable")  # [N] Indexes in the tree.
            self._tree_order = self._tensor(np.argsort(borrowed_then_fed))  # [N] The inverse of that order.

        self._tokens_to_lend = None if lend is None else self._tensor(lend)  # [L]
        self._lent = {} if lent is None else lent

    def run(self) -> Tensor:
        """The hidden state that predicts each target: [T, E]. The decoder must be `reading_trees`."""
        output = self._decoder(
            input_ids=self._tensor(self._tree.tokens[self._fed_tokens])[None],  # [1, F]
            position_ids=self._tensor(self._tree.positions[self._fed_tokens])[None],  # [1, F]
            use_cache=False,
            tree_pass=self,  # Transformers hands this on to each layer's attention.
        )
        # Activation checkpointing calls `attend` again in the backward, which must not lend a second time.
        self._tokens_to_lend = None
        hidden: Tensor = output.last_hidden_state[0]  # [F, E]
        return hidden.index_select(0, self._rows_of(self._tree.reads))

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
        # Under autocast, rotary embeddings promote queries and keys to float32.
        query = query.to(value.dtype)
        key = key.to(value.dtype)
        if self._borrowed:
            key, value = self._with_borrowed(layer, key, value)  # [1, G, N, D]
        if self._tokens_to_lend is not None:
            self._lent[layer] = [states.detach().index_select(2, self._tokens_to_lend) for states in (key, value)]

        is_last_layer = layer == self._decoder.config.num_hidden_layers - 1
        attention = self._attention(kind, is_last_layer, query.device)
        if not is_last_layer:
            return attention(query, key, value, scale, sinks).transpose(1, 2)
        output = attention(self.keep_read(query, dim=2), key, value, scale, sinks)  # [1, H, R, D]
        return self.pad_unread(output.transpose(1, 2))

    def keep_read(self, states: Tensor, dim: int) -> Tensor:
        """Only the tokens that are read: F -> R along `dim`."""
        return states.index_select(dim, self._read_rows)

    def pad_unread(self, states: Tensor) -> Tensor:
        """[1, R, ...] -> [1, F, ...], with zeros for the tokens that are not read."""
        padded = states.new_zeros(1, len(self._fed_tokens), *states.shape[2:])
        return padded.index_copy_(1, self._read_rows, states)

    def _with_borrowed(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of the whole tree, from those of the fed tokens: [1, G, F, D] -> [1, G, N, D]."""
        borrowed_key, borrowed_value = self._borrowed.pop(layer)  # [1, G, N - F, D]
        key = torch.cat([borrowed_key, key], 2)[:, :, self._tree_order]
        value = torch.cat([borrowed_value, value], 2)[:, :, self._tree_order]
        return key, value

    def _attention(self, kind: AttentionKind, is_last_layer: bool, device: torch.device) -> Attention:
        """The kernel for such a layer. Setting one up costs a walk of the tree, so layers share it."""
        if (kind, is_last_layer) not in self._attentions:
            queries = self._read_tokens if is_last_layer else self._fed_tokens
            self._attentions[kind, is_last_layer] = attention_for(self._tree, queries, kind, device)
        return self._attentions[kind, is_last_layer]

    def _rows_of(self, tokens: Indices) -> Tensor:
        """Where these tokens of the tree are among the fed ones."""
        return self._tensor(np.searchsorted(self._fed_tokens, tokens))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._decoder.device)
