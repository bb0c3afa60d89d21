"""Write a `torch.save` file with holes where its tensors go, so that they can be filled in one at a time.

`torch.save` needs every tensor in memory at once, which one rank of a sharded model cannot afford.
`torch.serialization.skip_data` leaves the holes, but has no public way to describe a tensor without allocating it, nor
to say where its hole is.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only


def distinct_tensors(checkpoint: dict[str, Any]) -> list[Tensor]:
    """Every tensor, however deeply nested. One that has several names, as tied weights do, is listed once."""
    by_id = {id(leaf): leaf for leaf in tree_leaves(checkpoint) if isinstance(leaf, Tensor)}
    return list(by_id.values())


def save_blank(checkpoint: dict[str, Any], path: Path) -> dict[int, int]:
    """Save all but the tensors' values. Returns the offset in the file of each tensor's bytes, by the tensor's `id`."""
    with FakeTensorMode():
        blanks = {id(tensor): torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in distinct_tensors(checkpoint)}
    blank_checkpoint = tree_map_only(Tensor, lambda tensor: blanks[id(tensor)], checkpoint)
    with torch.serialization.skip_data(materialize_fake_tensors=True):
        torch.save(blank_checkpoint, path)

    # In this mode `torch.load` reads no values, and notes on each storage where they would be.
    with FakeTensorMode():
        reloaded = torch.load(path, weights_only=True)
    offsets = {}
    for original, blank in zip(tree_leaves(checkpoint), tree_leaves(reloaded), strict=True):
        if isinstance(original, Tensor):
            offsets[id(original)] = blank.untyped_storage()._checkpoint_offset
    return offsets
