"""Compare an export, as a server would load it, with its checkpoint.

Shapes: T tokens in the sample, V vocabulary.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn.functional import kl_div

from rwx_lightning.errors import InputError
from rwx_lightning.models import adapters, loading
from rwx_lightning.running.example_turns import ExampleTurns

# The largest error of a logit that passes for float32's rounding, as a share of the largest logit.
_TOLERANCE = 1e-3

# These make the example turns read like a session. A checkpoint holds no session, so that it can be shared.
_WORDS = {
    "Zrequest": "My order has not arrived yet. Can you find out where it is, and when I should expect it?",
    "Zname": "find_order",
    "Zkey": "query",
    "Zvalue": "the latest order that is not delivered",
    "Zanswer": "I am sorry about the wait. Your order left the warehouse yesterday, and should arrive on Friday.",
}


class Sample:
    """A short conversation in the run's template, on which models are compared."""

    def __init__(self, turns: ExampleTurns, tokenizer: Any) -> None:
        text = "".join([turns.prompt, turns.call, turns.prompt, turns.answer]) or "Zrequest Zanswer"
        for placeholder, words in _WORDS.items():
            text = text.replace(placeholder, words)
        self._tokens = torch.tensor(tokenizer.encode(text, add_special_tokens=False))

    @torch.no_grad()
    def logits(self, model: Any) -> Tensor:
        """[T, V]"""
        logits: Tensor = model.eval()(input_ids=self._tokens[None], use_cache=False).logits[0]
        return logits


def require_same_logits(actual: Tensor, expected: Tensor) -> None:
    """Of the median token, since rounding may send a few tokens to another expert."""
    errors = (actual - expected).abs().amax(-1)  # [T]
    shares = errors / expected.abs().amax(-1)
    if not shares.median() <= _TOLERANCE:
        raise _differs(f"its logits are off by up to {errors.max():.3g}")


def share_of_update_lost(rounded: Tensor, trained: Tensor, base: Tensor) -> float:
    """How far rounding moves the predictions, as a share of how far training moved them. It is at most 1.

    Each distance is the root of a KL divergence from the trained model, so a half means that half the update is gone.
    """
    error = divergence(trained, rounded)
    update = divergence(trained, base)
    if error <= 0:
        return 0.0
    return float((error / max(update, error)) ** 0.5)


def divergence(first: Tensor, second: Tensor) -> float:
    """The mean KL(first || second) of two models' logits, [T, V]. Close ones need float64, so it goes row by row."""
    total = 0.0
    for first_row, second_row in zip(first, second, strict=True):
        target = first_row.double().log_softmax(-1)
        total += float(kl_div(second_row.double().log_softmax(-1), target, reduction="sum", log_target=True))
    return total / len(first)


def require_same_model(output: Path, expected: Mapping[str, Tensor], dtype: torch.dtype) -> None:
    """For a run that trained all weights. Transformers maps the files, so this takes little memory."""
    _require_same_weights(loading.load(str(output), dtype).state_dict(), expected, dtype)


def require_same_adapter(output: Path, expected: PeftModel, base: str, dtype: torch.dtype) -> None:
    """PEFT must give the same layers the same weights and scale. The base is an empty frame, and takes no memory."""
    with adapters.ignoring_tied_layers():
        actual = PeftModel.from_pretrained(loading.frame(base), output, torch_device="cpu")
    if _scales(actual) != _scales(expected):
        raise _differs("it adapts other layers, or at another scale")
    adapter_weights = {name: weight for name, weight in expected.named_parameters() if ".lora_" in name}
    _require_same_weights(actual.state_dict(), adapter_weights, dtype)


def _scales(model: PeftModel) -> dict[str, Any]:
    return {name: layer.scaling for name, layer in model.named_modules() if isinstance(layer, LoraLayer)}


def _require_same_weights(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], dtype: torch.dtype) -> None:
    for name, weight in expected.items():
        if name not in actual or not torch.equal(actual[name].to(dtype), weight.to(dtype)):
            raise _differs(f"its {name} differs")


def _differs(how: str) -> InputError:
    return InputError(
        f"checkpoint: the export would not be the trained model, since {how}. It was not kept, and the checkpoint is "
        "whole; try the other format, and report this with your versions of Transformers and PEFT."
    )
