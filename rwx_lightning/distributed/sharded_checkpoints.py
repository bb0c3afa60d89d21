"""A checkpoint as a folder, in which each rank writes its own shards while training goes on.

`torch.distributed.checkpoint` stores the sharded tensors, and can cut them anew for another number of ranks. All else
is in `outline.pt`: the checkpoint as Lightning made it, with a tensor on `meta` in the place of each sharded one.
"""

import warnings
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed import checkpoint as dcp
from torch.distributed.tensor import DTensor

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.files import draft_of, flush_to_disk, remove
from rwx_lightning.workarounds.checkpoint_index import check_index

_OUTLINE = "outline.pt"

Checkpoint = dict[str, Any]


class ShardWriter:
    """Writes one checkpoint at a time, in the background. It gets its name only when every rank's part is on disk.

    Every rank must make one, and call `start`.
    """

    def __init__(self, when_written: Callable[[], None]) -> None:
        """The first rank calls `when_written` after each checkpoint."""
        self._when_written = when_written
        self._is_first = distributed.get_rank() == 0
        # A group of its own, since its messages must not cross those of training.
        self._ranks: Any = distributed.new_group(backend="gloo")
        self._background = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def start(self, checkpoint: Checkpoint, path: Path) -> None:
        """Returns once this rank's shards are copied to host memory."""
        self.wait()
        shards = _named_tensors(checkpoint, lambda tensor: isinstance(tensor, DTensor))
        draft = draft_of(path)
        if self._is_first:
            draft.mkdir(parents=True)
            blanks = {name: _empty_like(shard, "meta") for name, shard in shards.items()}
            torch.save(_replaced(checkpoint, shards, blanks), draft / _OUTLINE)
            flush_to_disk(draft / _OUTLINE)
        distributed.barrier(self._ranks)
        detached = {name: shard.detach() for name, shard in shards.items()}
        saving = dcp.async_save(detached, checkpoint_id=draft, process_group=self._ranks)
        self._writing = self._background.submit(self._finish, saving, draft, path)

    def _finish(self, saving: Any, draft: Path, path: Path) -> None:
        try:
            saving.result()
        except dcp.CheckpointException as failure:
            if self._is_first:
                remove(draft)
            raise OSError(first_line(_cause_of(failure))) from None
        if self._is_first:
            draft.rename(path)
            self._when_written()

    def wait(self) -> None:
        """Raises `OSError` if the latest checkpoint could not be written."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


def read_whole(folder: Path, sections: Collection[str] | None = None) -> Checkpoint:
    """By one process, into host memory. Sharded tensors outside these `sections` of the checkpoint stay on `meta`."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that it reads without other ranks.
        return _read(folder, partial(_empty_like, device="cpu"), sections, is_alone=True)


def read_shards(folder: Path, empty_shard: Callable[[Tensor], Tensor]) -> Checkpoint:
    """By all ranks together. `empty_shard` makes room for this rank's part of a tensor."""
    return _read(folder, empty_shard, None, is_alone=False)


def _read(
    folder: Path, make_room: Callable[[Tensor], Tensor], sections: Collection[str] | None, is_alone: bool
) -> Checkpoint:
    try:
        check_index(folder)
        outline = torch.load(folder / _OUTLINE, "cpu", weights_only=True)
        wanted = {section: outline[section] for section in sections or outline}
        blanks = _named_tensors(wanted, lambda tensor: tensor.is_meta)
        tensors = {name: make_room(blank) for name, blank in blanks.items()}
        dcp.load(tensors, checkpoint_id=folder, no_dist=is_alone)
    except (dcp.CheckpointException, Exception) as error:
        raise InputError(
            f"checkpoint: cannot read {folder} ({first_line(_cause_of(error))}); remove it to use the one before."
        ) from None
    return _replaced(outline, blanks, tensors)


def _cause_of(error: BaseException) -> BaseException:
    if isinstance(error, dcp.CheckpointException):
        (cause, _), *_ = error.failures.values()
        return cause
    return error


def _empty_like(tensor: Tensor, device: str) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)


def _named_tensors(checkpoint: Checkpoint, is_wanted: Callable[[Tensor], bool]) -> dict[str, Tensor]:
    """By their place, such as `optimizer_states.0.state.3.exp_avg`. A tied weight is listed once."""
    by_id: dict[int, tuple[str, Tensor]] = {}

    def visit(name: str, value: Any) -> None:
        if isinstance(value, Tensor) and is_wanted(value):
            by_id.setdefault(id(value), (name, value))
        elif isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                visit(f"{name}.{key}", item)

    for section, value in checkpoint.items():
        visit(section, value)
    return dict(by_id.values())


def _replaced(checkpoint: Checkpoint, old: dict[str, Tensor], new: dict[str, Tensor]) -> Checkpoint:
    """A copy of the checkpoint, in which each of the `old` tensors is the `new` one of the same name."""
    return deepcopy(checkpoint, memo={id(old[name]): new[name] for name in old})
