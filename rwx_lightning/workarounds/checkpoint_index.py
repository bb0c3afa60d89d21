"""Refuse a distributed checkpoint whose index would run code.

`torch.distributed.checkpoint` reads tensors with `weights_only`, but unpickles its index, `.metadata`, without limits.
"""

import pickle
from pathlib import Path
from typing import Any

import torch

# Besides dtypes and PyTorch's own records.
_HARMLESS = {"torch.Size", "torch.serialization._get_layout", "pathlib.PosixPath", "pathlib._local.PosixPath"}
_RECORDS = "torch.distributed.checkpoint.metadata"
_PLACE_OF_A_SHARD = "torch.distributed.checkpoint.filesystem._StorageInfo"


class _IndexReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in {*_HARMLESS, _PLACE_OF_A_SHARD}:
            return super().find_class(module, name)
        if module in ("torch", _RECORDS):
            found = super().find_class(module, name)
            is_record = isinstance(found, type) and found.__module__ == _RECORDS
            if is_record or isinstance(found, torch.dtype):
                return found
        raise pickle.UnpicklingError(f"its index names {module}.{name}")


def check_index(folder: Path) -> None:
    with (folder / ".metadata").open("rb") as file:
        _IndexReader(file).load()
