"""A frozen teacher's hidden states for every corrected turn. They never change, so they are computed once.

Shapes: K corrected targets, E hidden size.
"""

import torch
from torch import Tensor

from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.models.head import Head
from rwx_lightning.objectives.opsd.loss import Teaching

# Every rank holds them all in host memory, since the next epoch may deal it any session.
MAX_STORED_BYTES = 4 * 2**30

TurnKey = tuple[str, int]  # A session's id, and the turn's index in it.


def _corrected_turns(micro: MicroBatch) -> dict[TurnKey, int]:
    """The number of targets in each corrected turn."""
    sizes = {}
    for segment in micro.segments:
        for turn in segment.turns:
            if turn.teacher:
                sizes[segment.session_id, turn.index] = len(turn.targets)
    return sizes


class StoredTeaching:
    """The states of each corrected turn, in host memory."""

    def __init__(self) -> None:
        self._states: dict[TurnKey, Tensor] = {}
        self._unshared: dict[TurnKey, Tensor] = {}  # Computed by this rank, and not yet sent to the others.
        self._head: Head | None = None

    def add(self, micro: MicroBatch, teaching: Teaching) -> None:
        self._head = teaching.head
        if sizes := _corrected_turns(micro):
            parts = teaching.hidden.cpu().split(list(sizes.values()))
            self._unshared |= {key: part.clone() for key, part in zip(sizes, parts, strict=True)}

    def share(self, mesh: Mesh) -> None:
        """Every rank must call this."""
        for states in mesh.from_every_share(self._unshared):
            self._states |= states
        self._unshared = {}

    def teaching(self, micro: MicroBatch, device: torch.device) -> Teaching | None:
        parts = [self._states[key] for key in _corrected_turns(micro)]
        if not parts or self._head is None:
            return None
        return Teaching(torch.cat(parts).to(device), self._head)
