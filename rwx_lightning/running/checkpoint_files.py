"""Open a checkpoint outside the trainer."""

from pathlib import Path
from typing import Any

import torch

from rwx_lightning.errors import blaming
from rwx_lightning.versions import checkpoint_version


def read_checkpoint(path: Path) -> dict[str, Any]:
    with blaming(f"checkpoint: cannot read {path}", "name one that `train` wrote"):
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
    checkpoint_version(checkpoint, "checkpoint")
    return checkpoint
