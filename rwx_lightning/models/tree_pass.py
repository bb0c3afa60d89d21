"""Run a stock Transformers decoder over a prefix tree, through `AttentionInterface`.

Shapes: N tokens in the tree, F of them fed to the model, R distinct tokens that predict a target;
H query heads, G key/value heads, D head size, E hidden size.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import Tree
from rwx_lightning.models.attention.cpu import BlockAttention
from rwx_lightning.models.attention.flex import FlexAttention
from rwx_lightning.models.attention.tiled import TiledAttention

IMPLEMENTATION = "rwx_tree"
_FEED_FORWARD = ("mlp", "shared_mlp", "block_sparse_moe")  # What models call the parts of a layer after attention.

Attention = Callable[[Tensor, Tensor, Tensor, float | None, Any], Tensor]
KeysAndValues = dict[int, list[Tensor]]  # By layer.


class Kind(NamedTuple):
    """How a layer departs from plain causal attention."""

    window: int | None = None
    softcap: float | None = None
    has_sinks: bool = False


def attention_for(tree: Tree, queries: Indices, kind: Kind, device: torch.device) -> Attention:
    if device.type != "cpu":
        return FlexAttention(tree, queries, kind.window, kind.softcap, device)
    if kind.softcap or kind.has_sinks or (kind.window and kind.window <= tree.positions.max()):
        return TiledAttention(tree, queries, kind.window, kind.softcap)
    return BlockAttention(tree.subtree_end, queries)


def _spread(rows: Tensor, dim: int, index: Tensor, size: int) -> Tensor:
    """Zeros of `size` along `dim`, with `rows` at `index`."""
    return rows.new_zeros(*rows.shape[:dim], size, *rows.shape[dim + 1 :]).index_copy_(dim, index, rows)


class TreePass:
    """One forward pass over a tree, by the student or the teacher.

    It puts the keys and values of the tokens in `lend` in `lent`. A later pass with the same weights is fed only the
    tokens where `fed` is true, and takes the keys and values of the others from `borrowed`.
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
        self._decoder, self._tree, self._borrowed = decoder, tree, borrowed
        fed = np.ones(len(tree), bool) if fed is None else fed
        self._fed, self._read = np.flatnonzero(fed), np.unique(tree.reads)
        self._attentions: dict[tuple[Kind, bool], Attention] = {}
        self.read_rows = self._tensor(np.searchsorted(self._fed, self._read))  # [R]
        # Puts the borrowed tokens followed by the fed ones into the tree's order.
        self._order = self._tensor(np.argsort(np.argsort(fed, kind="stable"))) if borrowed else None
        self._lend = None if lend is None else self._tensor(lend)
        self._lent = {} if lent is None else lent

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._decoder.device)

    def __len__(self) -> int:
        return len(self._fed)

    def run(self) -> Tensor:
        """The hidden state that predicts each target: [len(tree.reads), E]."""
        hidden: Tensor = self._decoder(
            input_ids=self._tensor(self._tree.tokens[self._fed])[None],
            position_ids=self._tensor(self._tree.positions[self._fed])[None],
            use_cache=False,
            tree_pass=self,
        ).last_hidden_state[0]
        self._lend = None  # Activation checkpointing will call `attend` again.
        return hidden.index_select(0, self._tensor(np.searchsorted(self._fed, self._tree.reads)))

    def attend(
        self,
        layer: int,
        kind: Kind,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        sinks: Tensor | None,
    ) -> Tensor:
        """[1, H, F, D], [1, G, F, D], [1, G, F, D] -> [1, F, H, D]"""
        # Under autocast, rotary embeddings promote queries and keys to float32.
        query, key = query.to(value.dtype), key.to(value.dtype)
        if self._borrowed:
            key, value = (
                torch.cat([theirs, own], 2)[:, :, self._order]
                for theirs, own in zip(self._borrowed.pop(layer), (key, value), strict=True)
            )
        if self._lend is not None:
            self._lent[layer] = [states.detach().index_select(2, self._lend) for states in (key, value)]
        # Nothing attends to the last layer's output, so there only the tokens that predict a target need one.
        last = layer == self._decoder.config.num_hidden_layers - 1
        if (kind, last) not in self._attentions:
            queries = self._read if last else self._fed
            self._attentions[kind, last] = attention_for(self._tree, queries, kind, query.device)
        attention = self._attentions[kind, last]
        if not last:
            return attention(query, key, value, scale, sinks).transpose(1, 2)
        output = attention(query.index_select(2, self.read_rows), key, value, scale, sinks)
        return _spread(output.transpose(1, 2), 1, self.read_rows, len(self))


def _tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_pass: TreePass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    kind = Kind(sliding_window, softcap, s_aux is not None)
    return tree_pass.attend(module.layer_idx, kind, query, key, value, scaling, s_aux), None


AttentionInterface.register(IMPLEMENTATION, _tree_attention)


@contextmanager
def reading_trees(decoder: PreTrainedModel) -> Iterator[None]:
    """Fit the decoder for tree passes, and for their backward. Outside this block it is the user's model again."""
    config, last = decoder.config, decoder.layers[decoder.config.num_hidden_layers - 1]
    current: TreePass

    def note_pass(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        nonlocal current
        current = kwargs["tree_pass"]

    def select(module: nn.Module, args: tuple[Tensor]) -> Tensor:
        return args[0].index_select(1, current.read_rows)

    def spread(module: nn.Module, args: Any, output: Any) -> Any:
        if isinstance(output, tuple):  # With the router's scores, which the layer drops.
            return spread(module, args, output[0]), *output[1:]
        return _spread(output, 1, current.read_rows, len(current))

    with ExitStack() as undo:
        undo.callback(setattr, config, "_attn_implementation", config._attn_implementation)
        config._attn_implementation = IMPLEMENTATION
        undo.enter_context(last.self_attn.register_forward_pre_hook(note_pass, with_kwargs=True))
        feed_forward = [module for name, module in last.named_children() if name in _FEED_FORWARD]
        for module in (last.self_attn.q_proj, last.self_attn.o_proj, *feed_forward):
            undo.enter_context(module.register_forward_pre_hook(select))
            undo.enter_context(module.register_forward_hook(spread))
        yield
