"""Open a checkpoint outside the trainer."""

from pathlib import Path
from typing import Any

import torch

from rwx_lightning.distributed.sharded_checkpoints import read_whole
from rwx_lightning.errors import blaming
from rwx_lightning.versions import checkpoint_version


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Of a sharded one, the weights are read, but not the optimizer's state or the teacher's."""
    if path.is_dir():
        checkpoint = read_whole(path, ["state_dict"])
    else:
        with blaming(f"checkpoint: cannot read {path}", "name one that `train` wrote"):
            checkpoint = torch.load(path, "cpu", weights_only=True, mmap=True)
    checkpoint_version(checkpoint, "checkpoint")
    return checkpoint
