"""Verdicts on hints, kept on disk under the model that gave them. They hold no session text."""

import hashlib
import json
from pathlib import Path
from typing import Any

from torch import nn

from rwx_lightning.distributed.sharding import whole
from rwx_lightning.files import whole_file
from rwx_lightning.fingerprints import code_digest
from rwx_lightning.models.frozen import fingerprint
from rwx_lightning.tokenizing.cache import VERDICTS

PASSED = "passed"


def _model_key(model: nn.Module) -> str:
    """A new adapter changes nothing until it is trained, so it shares its base's verdicts."""
    weights = dict(model.named_parameters())
    adapter = {name: weight for name, weight in weights.items() if ".lora_" in name}
    base = {name: weight for name, weight in weights.items() if name not in adapter}
    is_new = not any(whole(weight.detach()).any() for name, weight in adapter.items() if ".lora_A" not in name)
    return fingerprint(base if is_new else weights)


class VerdictCache:
    def __init__(self, cache_dir: Path, model: nn.Module) -> None:
        """Under FSDP every rank makes one."""
        code = code_digest("sessions", "tool_calls", "generation", "hints")
        key = hashlib.sha256(_model_key(model).encode() + code).hexdigest()[:32]
        cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = cache_dir / VERDICTS / key

    def place(self, prompt: bytes, facts: Any) -> Path:
        """`facts` is all that the verdict depends on besides the prompt."""
        return self._folder / hashlib.sha256(prompt + json.dumps(facts).encode()).hexdigest()[:32]

    @staticmethod
    def read(place: Path) -> str | None:
        return place.read_text() if place.exists() else None

    @staticmethod
    def write(place: Path, verdict: str) -> None:
        with whole_file(place, shared=True) as draft:
            draft.write_text(verdict)
