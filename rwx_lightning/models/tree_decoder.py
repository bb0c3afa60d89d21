"""Fit a stock Transformers decoder for `DecoderPass`, and then restore it.

Each kind of layer has one fitting. Transformers hands the pass to them all, as the argument `tree_pass`.

Shapes: F tokens fed to the decoder, R of them read.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from transformers import AttentionInterface, PretrainedConfig, PreTrainedModel

from rwx_lightning.models import families, recurrent
from rwx_lightning.models.attention.kernels import AttentionKind
from rwx_lightning.models.decoder_pass import DecoderPass
from rwx_lightning.models.indexer import chosen_depths
from rwx_lightning.models.tree_pass import TreePass
from rwx_lightning.workarounds.attention_implementation import attention_implementation, using_attention
from rwx_lightning.workarounds.modelling_functions import has_function, wrapping_function

_IMPLEMENTATION = "rwx_tree"
_SPARSE_MASK = "build_attention_mask_from_topk"  # In the modelling file of a family that has indexers.


def _tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_pass: DecoderPass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    indices: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """What each layer calls in place of its attention. `s_aux` holds the sinks, and `indices` an indexer's choices."""
    kind = AttentionKind(sliding_window, softcap, has_sinks=s_aux is not None, chosen=indices)
    output = tree_pass.attend(module.layer_idx, kind, query, key, value, scaling, s_aux)
    return output, None  # There are no attention weights to return.


AttentionInterface.register(_IMPLEMENTATION, _tree_attention)


class _ReadTokensOnly:
    """Hooks that make parts of the last layer skip the tokens that predict no target."""

    _tree_pass: DecoderPass

    def note_pass(self, layer: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        """The layer is told which pass is running, but its parts are not."""
        self._tree_pass = kwargs["tree_pass"]

    def narrow_input(self, part: nn.Module, args: tuple[Tensor]) -> Tensor:
        """[1, F, ...] -> [1, R, ...]"""
        return self._tree_pass.keep_read(args[0])

    def widen_output(self, part: nn.Module, args: Any, output: Any) -> Any:
        """[1, R, ...] -> [1, F, ...]"""
        if isinstance(output, tuple):
            hidden, *router_scores = output  # The layer drops the scores, so their shape does not matter.
            return self._tree_pass.pad_unread(hidden), *router_scores
        return self._tree_pass.pad_unread(output)


def _fit_last_layer(decoder: PreTrainedModel, fittings: ExitStack) -> None:
    layer = families.layers_of(decoder)[decoder.config.num_hidden_layers - 1]
    hooks = _ReadTokensOnly()
    fittings.enter_context(layer.register_forward_pre_hook(hooks.note_pass, with_kwargs=True))
    for part in families.parts_that_keys_do_not_need(layer):
        fittings.enter_context(part.register_forward_pre_hook(hooks.narrow_input))
        fittings.enter_context(part.register_forward_hook(hooks.widen_output))


def _on_tree(
    over_tree: recurrent.Kernel,
    original: recurrent.Kernel,
    *args: Any,
    tree_pass: TreePass | None = None,
    **kwargs: Any,
) -> Any:
    """A call that is not part of a tree pass goes to the original."""
    if tree_pass is None:
        return original(*args, **kwargs)
    return over_tree(original, tree_pass.tree, *args, **kwargs)


def _fit_recurrent_layers(decoder: PreTrainedModel, fittings: ExitStack) -> None:
    for name, over_tree in recurrent.OVER_TREES.items():
        if has_function(decoder, name):
            fittings.enter_context(wrapping_function(decoder, name, partial(_on_tree, over_tree)))


def _no_mask_on_trees(original: recurrent.Kernel, config: PretrainedConfig, *args: Any, **kwargs: Any) -> Any:
    if attention_implementation(config) == _IMPLEMENTATION:
        return None
    return original(config, *args, **kwargs)


def _choices(indexer: recurrent.Kernel, group_size: int, tree_pass: TreePass | None = None, **inputs: Any) -> Any:
    if tree_pass is None:
        return indexer(**inputs)
    kept = tree_pass.kept_for(indexer)
    (chosen,) = kept.or_else(lambda: [chosen_depths(indexer, tree_pass.tree, tree_pass.context, group_size, **inputs)])
    return chosen


def _fit_indexers(decoder: PreTrainedModel, fittings: ExitStack) -> None:
    group_size = families.index_group_size(decoder.config)
    for indexer in families.indexers_of(decoder):
        fittings.enter_context(patch.object(indexer, "forward", partial(_choices, indexer.forward, group_size)))
    fittings.enter_context(wrapping_function(decoder, _SPARSE_MASK, _no_mask_on_trees))


@contextmanager
def reading_trees(decoder: PreTrainedModel) -> Iterator[None]:
    """Fit the decoder for tree passes, and for their backward. Outside this block it is the user's model again."""
    with using_attention(decoder.config, _IMPLEMENTATION), ExitStack() as fittings:
        _fit_last_layer(decoder, fittings)
        _fit_recurrent_layers(decoder, fittings)
        if has_function(decoder, _SPARSE_MASK):
            _fit_indexers(decoder, fittings)
        yield
