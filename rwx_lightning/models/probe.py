"""At start-up, compare our route through a model with the model's own forward, on a tiny tree.

Shapes: T targets, E hidden size, V vocabulary.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rwx_lightning.batching.batch import micro_batch
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.tokenizing.paths import Segment, Span, Turn


@torch.no_grad()
def verify(backbone: Backbone) -> None:
    """Fall back from trees to rows if trees are wrong for this model, and refuse it if rows are wrong too."""
    was_training = backbone.model.training
    if backbone.takes_trees and (fault := _fault(backbone)):
        backbone.why_rows = f"a trial tree failed: {fault}"
    fault = None if backbone.takes_trees else _fault(backbone)
    backbone.model.train(was_training)
    if fault:
        raise InputError(
            f"model.name: this {backbone.model.config.model_type} model cannot be trained exactly: {fault}. "
            "See docs/models.md for the models that can."
        )


def _fault(backbone: Backbone) -> str | None:
    turns = _example_turns(backbone.head.vocabulary)
    spans = [turn.student for turn in turns] + [turn.teacher for turn in turns if turn.teacher]
    device = backbone.decoder.device.type
    is_16_bit = torch.is_autocast_enabled(device) or backbone.model.dtype.itemsize < 4
    tolerance = 0.1 if is_16_bit else 1e-3
    try:
        if _distance(*_logits_of_large_states(backbone)) > tolerance:
            return "it changes its logits in a way that the loss does not know"
        backbone.model.eval()
        own = torch.cat([_own_logits(backbone, span.path[: span.stop - 1])[span.start - 1 :] for span in spans])
        backbone.model.train()
        states = backbone.hidden_states(micro_batch([Segment("", turns)], backbone.takes_trees))
        ours = backbone.head(torch.cat([state for state in states if state is not None]))
    except Exception as error:  # An unknown model or device may fail in any way.
        return f"{type(error).__name__}: {first_line(error)}"
    return "its logits differ from those of its own forward" if _distance(ours, own) > tolerance else None


def _example_turns(vocabulary: int) -> list[Turn]:
    """Two roots, a fork, a turn that extends another, and a teacher that borrows a prefix."""
    shared, first, second, other, hint = np.random.default_rng(0).integers(vocabulary, size=(5, 6), dtype=np.int32)
    long, forked = np.concatenate([shared, first]), np.concatenate([shared, second])
    return [
        Turn(Span(long, 2, 5)),
        Turn(Span(long, 6, 12)),
        Turn(Span(other, 1, 6)),
        Turn(Span(forked, 6, 12), Span(np.concatenate([shared, hint, second]), 12, 18)),
    ]


def _own_logits(backbone: Backbone, tokens: np.ndarray) -> Tensor:
    input_ids = torch.as_tensor(tokens, dtype=torch.long, device=backbone.decoder.device)
    logits: Tensor = backbone.as_given(input_ids=input_ids[None], use_cache=False).logits[0]
    return logits


def _logits_of_large_states(backbone: Backbone) -> tuple[Tensor, Tensor]:
    """Ours and the model's own. A cap on the logits shows only when they are large."""
    seen = []

    def enlarge(module: nn.Module, args: Any, output: Any) -> None:
        hidden = output.last_hidden_state
        seen.append(hidden.mul_(100 / float(backbone.head.linear(hidden).std()))[0].clone())

    with backbone.decoder.register_forward_hook(enlarge):
        own = _own_logits(backbone, np.arange(4))
    return backbone.head(seen[0]) if seen else own, own


def _distance(ours: Tensor, own: Tensor) -> float:
    """The mean relative error of [T, V] logits."""
    own = own.float()
    return float(((ours - own).norm(dim=-1) / own.norm(dim=-1)).mean())
