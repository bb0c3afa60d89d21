"""Fit a stock Transformers decoder for `DecoderPass`, through `AttentionInterface` and hooks, and then restore it.

Shapes: F tokens fed to the decoder, R of them read.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from rwx_lightning.models import families
from rwx_lightning.models.attention.kernels import AttentionKind
from rwx_lightning.models.decoder_pass import DecoderPass
from rwx_lightning.workarounds.attention_implementation import using_attention

_IMPLEMENTATION = "rwx_tree"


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
    **_: Any,
) -> tuple[Tensor, None]:
    """What each layer calls in place of its attention. The names are Transformers': `s_aux` holds the sinks."""
    kind = AttentionKind(sliding_window, softcap, has_sinks=s_aux is not None)
    output = tree_pass.attend(module.layer_idx, kind, query, key, value, scaling, s_aux)
    return output, None  # There are no attention weights to return.


AttentionInterface.register(_IMPLEMENTATION, _tree_attention)


class _ReadTokensOnly:
    """Hooks that make parts of the last layer skip the tokens that predict no target."""

    _tree_pass: DecoderPass

    def note_pass(self, attention: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        """Only the attention module is told which pass is running, and it is called before the other parts."""
        self._tree_pass = kwargs["tree_pass"]

    def narrow_input(self, part: nn.Module, args: tuple[Tensor]) -> Tensor:
        """[1, F, ...] -> [1, R, ...]"""
        return self._tree_pass.keep_read(args[0], dim=1)

    def widen_output(self, part: nn.Module, args: Any, output: Any) -> Any:
        """[1, R, ...] -> [1, F, ...]"""
        if isinstance(output, tuple):
            hidden, *router_scores = output  # The layer drops the scores, so their shape does not matter.
            return self._tree_pass.pad_unread(hidden), *router_scores
        return self._tree_pass.pad_unread(output)


@contextmanager
def reading_trees(decoder: PreTrainedModel) -> Iterator[None]:
    """Fit the decoder for tree passes, and for their backward. Outside this block it is the user's model again."""
    last_layer = families.layers_of(decoder)[decoder.config.num_hidden_layers - 1]
    attention = families.attention_of(last_layer)
    hooks = _ReadTokensOnly()
    with using_attention(decoder.config, _IMPLEMENTATION), ExitStack() as installed:
        installed.enter_context(attention.register_forward_pre_hook(hooks.note_pass, with_kwargs=True))
        for part in families.parts_that_keys_do_not_need(last_layer):
            installed.enter_context(part.register_forward_pre_hook(hooks.narrow_input))
            installed.enter_context(part.register_forward_hook(hooks.widen_output))
        yield
