"""Verdicts on hints, kept on disk under the model that gave them. They hold no session text."""

import hashlib
import json
from pathlib import Path
from typing import Any

from torch import nn

from rwx_lightning.distributed.sharding import whole
from rwx_lightning.files import write_whole
from rwx_lightning.fingerprints import code_digest
from rwx_lightning.models.frozen import fingerprint
from rwx_lightning.tokenizing.cache import VERDICTS

PASSED = "passed"

_KEY_LENGTH = 32  # In hexadecimal digits.


def _model_key(model: nn.Module) -> str:
    """A fingerprint of the weights. An untrained adapter changes nothing, so it shares its base model's key."""
    weights = dict(model.named_parameters())
    adapter = {name: weight for name, weight in weights.items() if ".lora_" in name}
    # LoRA's A matrices start out random, and its B matrices at zero.
    zero_at_first = [weight for name, weight in adapter.items() if ".lora_A" not in name]
    if any(whole(weight.detach()).any() for weight in zero_at_first):
        return fingerprint(weights)
    return fingerprint({name: weight for name, weight in weights.items() if name not in adapter})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_KEY_LENGTH]


class VerdictCache:
    """One model's verdicts, a file for each. A change to the code that gives them starts a new folder."""

    def __init__(self, cache_dir: Path, model: nn.Module) -> None:
        """Under FSDP every rank must make one, since that gathers the weights."""
        code = code_digest("sessions", "tool_calls", "generation", "hints")
        key = _digest(_model_key(model).encode() + code)
        cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = cache_dir / VERDICTS / key

    def file_for(self, prompt: bytes, facts: Any) -> Path:
        """`facts` is all that the verdict depends on besides the prompt."""
        return self._folder / _digest(prompt + json.dumps(facts).encode())

    @staticmethod
    def read(file: Path) -> str | None:
        if not file.exists():
            return None
        return file.read_text()

    @staticmethod
    def write(file: Path, verdict: str) -> None:
        write_whole(file, verdict, shared=True)
