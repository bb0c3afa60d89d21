"""A rank's share of a step."""

import torch
from torch import Tensor

from rwx_lightning.batching.micro_batch import kl_mask_of, session_ids_of
from rwx_lightning.batching.packing import pack
from rwx_lightning.batching.plan import EpochCounts
from rwx_lightning.tokenizing.paths import Segment, Turn, target_tokens, turns_in


class Batch:
    """One rank's share of `sessions_per_step`. It may be empty.

    `targets`, `ce_mask` and `kl_mask` run over the targets of `turns`, in order. Each turn pairs its
    unhinted `context` with its `hinted_context`, which is None unless the turn is corrected. Where only a faulty
    span is corrected, that span is the turn's targets, and both contexts end with the turn's text before it.
    """

    def __init__(self, segments: list[Segment], max_tokens: int, epoch_counts: EpochCounts) -> None:
        self.segments = segments
        self.max_tokens = max_tokens
        self.epoch_counts = epoch_counts

    @property
    def session_ids(self) -> list[str]:
        return session_ids_of(self.segments)

    @property
    def turns(self) -> list[Turn]:
        return turns_in(self.segments)

    @property
    def targets(self) -> Tensor:
        return torch.from_numpy(target_tokens(self.turns)).long()

    @property
    def kl_mask(self) -> Tensor:
        return torch.from_numpy(kl_mask_of(self.turns))

    @property
    def ce_mask(self) -> Tensor:
        return ~self.kl_mask

    def pack(self, *, imitate: bool = True, correct: bool = True, as_tree: bool = True) -> list[list[Segment]]:
        """The segments of each micro-batch."""
        return pack(self.segments, self.max_tokens, imitate=imitate, correct=correct, as_tree=as_tree)
