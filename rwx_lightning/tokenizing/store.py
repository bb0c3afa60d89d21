"""Tokenized sessions on disk, as a memory-mapped Arrow file with one row a session."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing import cache
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Segment, Span, Turn, shared_with_previous, turns_in

Row = dict[str, Any]  # A session's value for each column of `_SCHEMA`.

_ROWS_PER_BATCH = 64
_NO_PATH = -1
_NUMBERS = pa.large_list(pa.int32())
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "group": pa.string(),
        "fingerprint": pa.string(),
        "ce_tokens": pa.int64(),
        "kl_tokens": pa.int64(),
        "stored_tokens": pa.int64(),
        "longest_path": pa.int64(),
        "largest_token": pa.int64(),
        # A path is stored as the length that it shares with the path before it, and the tail after that.
        "shared": _NUMBERS,
        "tails": pa.large_list(_NUMBERS),
        "turns": pa.large_list(_NUMBERS),  # Each is a `_StoredTurn`.
        "messages": _NUMBERS,  # The index of each turn's message, negated on a pair's rejected side.
    }
)


class _StoredTurn(NamedTuple):
    """A turn as numbers. Segments and paths are numbered within the session.

    The digest covers these fields in this order, so changing them would keep every checkpoint from resuming.
    """

    segment: int
    student_path: int
    student_start: int
    student_stop: int
    teacher_path: int  # `_NO_PATH` for an imitated turn.
    teacher_start: int
    teacher_stop: int
    faulty_start: int
    faulty_stop: int

    def to_turn(self, paths: list[Tokens], signed_index: int) -> Turn:
        teacher = None
        if self.teacher_path != _NO_PATH:
            teacher = Span(paths[self.teacher_path], self.teacher_start, self.teacher_stop)
        return Turn(
            student=Span(paths[self.student_path], self.student_start, self.student_stop),
            teacher=teacher,
            faulty=range(self.faulty_start, self.faulty_stop),
            index=abs(signed_index),
            is_rejected=signed_index < 0,
        )


def write_store(path: Path, rows: Iterator[Row]) -> str:
    """Write what `row_of` made of each session. Returns a digest of all that training will see of them."""
    digest = hashlib.sha256()
    with pa.ipc.new_file(str(path), _SCHEMA) as writer:
        while batch := list(islice(rows, _ROWS_PER_BATCH)):
            writer.write_batch(pa.RecordBatch.from_pylist(batch, _SCHEMA))
            for row in batch:
                # Checkpoints hold the digest, so this text must not change: it is of plain lists of Python integers.
                layout = repr((row["shared"], row["turns"]))
                digest.update(layout.encode())
                digest.update(b"".join(row["tails"]))
    return digest.hexdigest()


def row_of(session: Session, segments: list[Segment]) -> Row:
    turns = turns_in(segments)
    spans = [turn.student for turn in turns] + [turn.teacher for turn in turns if turn.teacher]
    paths_by_id = {id(span.path): span.path for span in spans}
    paths = list(paths_by_id.values())
    path_numbers = {path_id: number for number, path_id in enumerate(paths_by_id)}
    shared = shared_with_previous(paths)

    stored_turns = []
    for number, segment in enumerate(segments):
        stored_turns += [list(_stored_turn(turn, number, path_numbers)) for turn in segment.turns]

    return {
        "id": segments[0].session_id,
        "group": session.group,
        "fingerprint": session.fingerprint(),
        "ce_tokens": sum(len(turn.targets) for turn in turns if not turn.teacher),
        "kl_tokens": sum(len(turn.targets) for turn in turns if turn.teacher),
        "stored_tokens": sum(map(len, paths)) - sum(shared),
        "longest_path": max(map(len, paths)),
        "largest_token": max(path.max() for path in paths),
        "shared": shared,
        # A view would keep its whole path in memory until the batch of rows is written.
        "tails": [path[length:].copy() for path, length in zip(paths, shared, strict=True)],
        "turns": stored_turns,
        "messages": [-turn.index if turn.is_rejected else turn.index for turn in turns],
    }


def _stored_turn(turn: Turn, segment: int, path_numbers: dict[int, int]) -> _StoredTurn:
    def numbers(span: Span | None) -> tuple[int, int, int]:
        if span is None:
            return _NO_PATH, 0, 0
        return path_numbers[id(span.path)], span.start, span.stop

    return _StoredTurn(segment, *numbers(turn.student), *numbers(turn.teacher), turn.faulty.start, turn.faulty.stop)


class Store:
    """Reads a file that `write_store` wrote. A session is known by its row, and its tokens are read on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        cache.hold(path, self)
        self._table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        # [sessions] The targets that are imitated, those that are corrected, and about the size of the session's tree.
        self.ce_tokens: np.ndarray = self._table["ce_tokens"].to_numpy()
        self.kl_tokens: np.ndarray = self._table["kl_tokens"].to_numpy()
        self.stored_tokens: np.ndarray = self._table["stored_tokens"].to_numpy()
        self.longest_path = int(self._table["longest_path"].to_numpy().max(initial=0))
        self.largest_token = int(self._table["largest_token"].to_numpy().max(initial=0))

    def __len__(self) -> int:
        return len(self._table)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path,)  # A spawned rank maps the file instead of receiving a copy.

    def ids(self) -> list[str]:
        ids: list[str] = self._table["id"].to_pylist()
        return ids

    def rows_by_id(self) -> dict[str, int]:
        return {session_id: row for row, session_id in enumerate(self.ids())}

    def groups(self) -> list[str | None]:
        groups: list[str | None] = self._table["group"].to_pylist()
        return groups

    def fingerprints(self, sessions: np.ndarray) -> list[str]:
        fingerprints: list[str] = self._table["fingerprint"].take(sessions).to_pylist()
        return fingerprints

    def segments(self, session: int) -> list[Segment]:
        paths = self._paths(session)
        stored_turns = map(_StoredTurn._make, self._table["turns"][session].as_py())
        signed_indices = self._table["messages"][session].as_py()
        turns_by_segment: dict[int, list[Turn]] = {}
        for stored, signed_index in zip(stored_turns, signed_indices, strict=True):
            turns_by_segment.setdefault(stored.segment, []).append(stored.to_turn(paths, signed_index))
        session_id = self._table["id"][session].as_py()
        return [Segment(session_id, turns) for turns in turns_by_segment.values()]

    def _paths(self, session: int) -> list[Tokens]:
        paths: list[Tokens] = []
        for shared, tail in zip(self._table["shared"][session].as_py(), self._table["tails"][session], strict=True):
            path = tail.values.to_numpy()
            if shared:
                path = np.concatenate([paths[-1][:shared], path])
            paths.append(path)
        return paths
