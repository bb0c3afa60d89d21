"""One forward pass of a stock Transformers decoder over a prefix tree.

Each token has its depth as its position, and sees just its ancestors. It then gets the hidden state that it would have
in a plain pass over its path.

A pass can borrow keys and values from an earlier pass with the same weights. If the student read `a b c` and the
teacher must read `a b HINT c`, the student lends those of `a b` in each layer, and the teacher is fed only `HINT c`.

Shapes: N tokens in the tree, F of them fed to the decoder, L lent; T targets; G key/value heads, D head size,
E hidden size.
"""

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree
from rwx_lightning.distributed.context import ALONE, ContextGroup
from rwx_lightning.models.attention.kernels import Attention, AttentionKind, attention_for
from rwx_lightning.models.decoder_pass import DecoderPass

KeysAndValues = dict[int, list[Tensor]]  # For each layer, the keys and then the values, both [1, G, tokens, D].


class TreePass(DecoderPass):
    """One forward pass over a tree, by the student or the teacher.

    To lend, name tokens in `lend`: the pass stores their keys and values in `lent`. To borrow, set `fed` to false for
    some tokens, and give their keys and values, in the tree's order, as `borrowed`. The pass empties that as it goes.
    """

    def __init__(
        self,
        decoder: PreTrainedModel,
        tree: Tree,
        context: ContextGroup = ALONE,
        keeps_results: bool = True,
        *,
        lend: Indices | None = None,
        lent: KeysAndValues | None = None,
        fed: np.ndarray | None = None,
        borrowed: KeysAndValues | None = None,
    ) -> None:
        if fed is None:
            fed = np.ones(len(tree), bool)
        self.tree = tree
        self._fed_tokens = np.flatnonzero(fed)  # [F] Indexes in the tree.
        read_rows = np.searchsorted(self._fed_tokens, tree.reads)  # [T]
        super().__init__(decoder, tree.tokens[fed], tree.positions[fed], read_rows, context, keeps_results)

        self._borrowed = borrowed or {}
        if borrowed:
            borrowed_then_fed = np.argsort(fed, kind="stable")  # [N] Indexes in the tree.
            self._tree_order = self._tensor(np.argsort(borrowed_then_fed))  # [N] The inverse of that order.

        self._tokens_to_lend = None if lend is None else self._tensor(lend)  # [L]
        self._lent = {} if lent is None else lent

    def run(self) -> Tensor:
        """The hidden state that predicts each target: [T, E]."""
        hidden = super().run()
        # Activation checkpointing calls `attend` again in the backward, which must not lend a second time.
        self._tokens_to_lend = None
        return hidden

    def _all_keys_and_values(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the whole tree: [1, G, F, D] -> [1, G, N, D]."""
        if self._borrowed:
            borrowed_key, borrowed_value = self._borrowed.pop(layer)  # [1, G, N - F, D]
            key = torch.cat([borrowed_key, key], 2)[:, :, self._tree_order]
            value = torch.cat([borrowed_value, value], 2)[:, :, self._tree_order]
        if self._tokens_to_lend is not None:
            self._lent[layer] = [states.detach().index_select(2, self._tokens_to_lend) for states in (key, value)]
        return key, value

    def _new_attention(self, kind: AttentionKind, rows: Indices, device: torch.device) -> Attention:
        return attention_for(self.tree, self._fed_tokens[rows], kind, device)
