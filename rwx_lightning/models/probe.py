"""At start-up, compare our route through a model with the model's own forward, on a tiny tree.

Shapes: T targets, E hidden size, V vocabulary.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.tokenizing.paths import Segment, Span, Turn

# The largest mean relative error of the logits that passes for rounding.
_TOLERANCE_IN_16_BITS = 0.1
_TOLERANCE_IN_32_BITS = 1e-3

# Logits with this standard deviation are large enough to meet any cap.
_LARGE_LOGITS = 100


@torch.no_grad()
def verify(backbone: Backbone) -> None:
    """Fall back from trees to rows if trees are wrong for this model, and refuse it if rows are wrong too."""
    backbone.require_splittable(backbone.mesh.context.size)
    was_training = backbone.model.training
    fault = _fault(backbone)
    if fault and backbone.takes_trees:
        backbone.why_rows = f"a trial tree failed: {fault}"
        backbone.require_splittable(backbone.mesh.context.size)
        fault = _fault(backbone)
    backbone.model.train(was_training)
    if fault:
        raise InputError(
            f"model.name: this {backbone.model.config.model_type} model cannot be trained exactly: {fault}. "
            "See docs/models.md for the models that can."
        )


def _fault(backbone: Backbone) -> str | None:
    """What is wrong with the route that the backbone now takes, if anything is."""
    turns = _example_turns(backbone.head.vocabulary)
    tolerance = _tolerance(backbone)
    try:
        if _error_of_head(backbone) > tolerance:
            return "it changes its logits in a way that the loss does not know"
        backbone.model.eval()
        expected = _expected_logits(backbone, turns)
        backbone.model.train()  # Any noise that is left in this mode then shows as a difference.
        actual = _backbone_logits(backbone, turns)
        _try_backward(backbone, turns)
    except Exception as error:  # An unknown model or device may fail in any way.
        return f"{type(error).__name__}: {first_line(error)}"
    if _relative_error(actual, expected) > tolerance:
        return "its logits differ from those of its own forward"
    return None


def _tolerance(backbone: Backbone) -> float:
    is_autocast = torch.is_autocast_enabled(backbone.decoder.device.type)
    if is_autocast or backbone.model.dtype.itemsize < torch.float32.itemsize:
        return _TOLERANCE_IN_16_BITS
    return _TOLERANCE_IN_32_BITS


def _example_turns(vocabulary: int) -> list[Turn]:
    """Turns with two roots, a fork, one turn that extends another, and a teacher that borrows a prefix."""
    runs_of_six = np.random.default_rng(0).integers(vocabulary, size=(5, 6), dtype=np.int32)
    prefix, first_branch, second_branch, other_root, hint = runs_of_six
    first_path = np.concatenate([prefix, first_branch])
    second_path = np.concatenate([prefix, second_branch])
    hinted_path = np.concatenate([prefix, hint, second_branch])
    return [
        Turn(Span(first_path, 2, 5)),
        Turn(Span(first_path, 6, 12)),
        Turn(Span(other_root, 1, 6)),
        Turn(Span(second_path, 6, 12), teacher=Span(hinted_path, 12, 18)),
    ]


def _backbone_logits(backbone: Backbone, turns: list[Turn]) -> Tensor:
    """The logits of the student's targets and then the teacher's, as training computes them: [T, V]."""
    micro = backbone.micro_batch([Segment("", turns)])
    student, teacher = backbone.hidden_states(micro)
    assert teacher is not None
    return backbone.head(torch.cat([student, teacher]))


def _try_backward(backbone: Backbone, turns: list[Turn]) -> None:
    """A device may have a kernel's forward but not its backward, as Apple's has FlexAttention's."""
    trained = [weight for weight in backbone.decoder.parameters() if weight.requires_grad]
    if not trained or torch.is_inference_mode_enabled():
        return
    if backbone.mesh.is_sharded:  # FSDP takes gradients only in a whole step.
        return
    torch.clear_autocast_cache()  # Its copies of the weights were made without gradients.
    with torch.enable_grad():
        total = backbone.states(backbone.micro_batch([Segment("", turns)]).student).sum()
    with backbone.fitted(), torch.autocast(total.device.type, enabled=False):
        torch.autograd.grad(total, trained, allow_unused=True)


def _expected_logits(backbone: Backbone, turns: list[Turn]) -> Tensor:
    """The same logits from the model's own forward, one span at a time: [T, V]."""
    student_spans = [turn.student for turn in turns]
    teacher_spans = [turn.teacher for turn in turns if turn.teacher]
    logits = []
    for span in student_spans + teacher_spans:
        # Each target is predicted at the token before it.
        of_path = _plain_logits(backbone, span.path[: span.stop - 1])
        logits.append(of_path[span.start - 1 :])
    return torch.cat(logits)


def _plain_logits(backbone: Backbone, tokens: np.ndarray) -> Tensor:
    """The model's own forward: [len(tokens), V]."""
    input_ids = torch.as_tensor(tokens, dtype=torch.long, device=backbone.decoder.device)
    logits: Tensor = backbone.as_given(input_ids=input_ids[None], use_cache=False).logits[0]
    return logits


def _error_of_head(backbone: Backbone) -> float:
    """How far `Head` is from the model's own logits, on hidden states that are enlarged so that a cap shows."""
    enlarged = []

    def enlarge(decoder: nn.Module, args: Any, output: Any) -> None:
        hidden = output.last_hidden_state  # [1, T, E]
        spread = float(backbone.head.linear(hidden).std())
        hidden.mul_(_LARGE_LOGITS / spread)
        enlarged.append(hidden[0].clone())

    with backbone.decoder.register_forward_hook(enlarge):
        expected = _plain_logits(backbone, np.arange(4))
    if not enlarged:  # The model's forward bypasses this module, which leaves only the comparison on the tree.
        return 0.0
    return _relative_error(backbone.head(enlarged[0]), expected)


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    """The mean over the targets, for [T, V] logits."""
    expected = expected.float()
    errors = (actual - expected).norm(dim=-1) / expected.norm(dim=-1)  # [T]
    return float(errors.mean())
