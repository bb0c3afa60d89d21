"""Read the planned batches from the store, and keep this rank's share of each."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from rwx_lightning.batching.batch import Batch
from rwx_lightning.batching.packing import share_of_rank
from rwx_lightning.batching.plan import EpochCounts, Indices
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.workarounds.data_position import batches_begun_in_epoch

if TYPE_CHECKING:
    from rwx_lightning.batching.datamodule import SessionDataModule


class BatchLoader:
    """Yields this rank's share of each planned batch. If it `resumes`, it starts at the trainer's epoch and batch."""

    def __init__(
        self, data: "SessionDataModule", batches_of_epoch: Callable[[int], list[Indices]], resumes: bool = True
    ) -> None:
        self._data = data
        self._batches_of_epoch = batches_of_epoch
        self._resumes = resumes
        self._length = len(batches_of_epoch(0))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        trainer = self._data.trainer
        epoch = first_batch = 0
        if trainer and trainer.training and self._resumes:
            epoch = trainer.current_epoch
            first_batch = batches_begun_in_epoch(trainer)
        batches = self._batches_of_epoch(epoch)
        yield from self._load(batches, range(first_batch, len(batches)))

    def heaviest(self, count: int = 16) -> Iterator[Batch]:
        """The first epoch's batches with the most tokens, and those with the longest sessions."""
        batches = self._batches_of_epoch(0)
        session_sizes = [self._data.store.stored_tokens[batch] for batch in batches]
        by_total = np.argsort([sizes.sum() for sizes in session_sizes])
        by_longest = np.argsort([sizes.max() for sizes in session_sizes])
        return self._load(batches, np.union1d(by_total[-count:], by_longest[-count:]))

    def _load(self, batches: list[Indices], chosen: Iterable[int]) -> Iterator[Batch]:
        store = self._data.store
        mesh = Mesh.of(self._data.trainer)
        counts = EpochCounts(
            ce_tokens=np.array([store.ce_tokens[sessions].sum() for sessions in batches]),
            kl_tokens=np.array([store.kl_tokens[sessions].sum() for sessions in batches]),
            sessions=np.array([len(sessions) for sessions in batches]),
        )
        for index in chosen:
            segments = []
            for session in batches[index]:
                segments += store.segments(session)
            share = share_of_rank(segments, mesh.data_rank, mesh.data_parallel_size)
            yield Batch(share, self._data.settings.max_tokens, counts)

    # The position is read from the trainer's own progress. These two tell Lightning that the loader does resume.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass
