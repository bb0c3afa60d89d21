"""Tokenized sessions on disk, as a memory-mapped Arrow file with one row a session."""

import hashlib
from collections.abc import Iterable
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing import cache
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Segment, Span, Turn, shared_length

_ROWS_PER_BATCH = 64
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
        # A path is stored as the length it shares with the path before it, and the tail after that.
        "shared": _NUMBERS,
        "tails": pa.large_list(_NUMBERS),
        # Per turn: segment; student path, start, stop; teacher path (-1 for none), start, stop; faulty start, stop.
        "turns": pa.large_list(_NUMBERS),
        "messages": _NUMBERS,  # Negative on a pair's rejected side.
    }
)


def write_store(path: Path, sessions: Iterable[tuple[Session, list[Segment]]]) -> str:
    """Write each session's segments. Returns a digest of all that training will see of them."""
    digest = hashlib.sha256()
    rows = (_row(session, segments) for session, segments in sessions)
    with pa.ipc.new_file(str(path), _SCHEMA) as writer:
        while batch := list(islice(rows, _ROWS_PER_BATCH)):
            writer.write_batch(pa.RecordBatch.from_pylist(batch, _SCHEMA))
            for row in batch:
                digest.update(repr((row["shared"], row["turns"])).encode() + b"".join(row["tails"]))
    return digest.hexdigest()


def _row(session: Session, segments: list[Segment]) -> dict[str, Any]:
    turns = [turn for segment in segments for turn in segment.turns]
    spans = [turn.student for turn in turns] + [turn.teacher for turn in turns if turn.teacher]
    paths = list({id(span.path): span.path for span in spans}.values())
    numbers = {id(path): number for number, path in enumerate(paths)}
    shared = [0, *map(shared_length, paths, paths[1:])]

    def columns(span: Span | None) -> list[int]:
        return [numbers[id(span.path)], span.start, span.stop] if span else [-1, 0, 0]

    return {
        "id": segments[0].session_id,
        "group": session.group,
        "fingerprint": session.fingerprint(),
        "ce_tokens": sum(len(turn.targets) for turn in turns if not turn.teacher),
        "kl_tokens": sum(len(turn.targets) for turn in turns if turn.teacher),
        "stored_tokens": sum(map(len, paths)) - sum(shared),
        "longest_path": max(map(len, paths)),
        "largest_token": max(path.max() for path in paths),
        "messages": [-turn.index if turn.is_rejected else turn.index for turn in turns],
        "shared": shared,
        "tails": [path[length:].copy() for path, length in zip(paths, shared, strict=True)],
        "turns": [
            [number, *columns(turn.student), *columns(turn.teacher), turn.faulty.start, turn.faulty.stop]
            for number, segment in enumerate(segments)
            for turn in segment.turns
        ],
    }


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        cache.hold(path, self)
        self._table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self.ce_tokens: np.ndarray = self._table["ce_tokens"].to_numpy()
        self.kl_tokens: np.ndarray = self._table["kl_tokens"].to_numpy()
        self.stored_tokens: np.ndarray = self._table["stored_tokens"].to_numpy()  # About the size of its tree.
        self.longest_path = int(self._table["longest_path"].to_numpy().max(initial=0))
        self.largest_token = int(self._table["largest_token"].to_numpy().max(initial=0))

    def __len__(self) -> int:
        return len(self._table)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path,)  # A spawned rank maps the file instead of receiving a copy.

    def ids(self) -> list[str]:
        ids: list[str] = self._table["id"].to_pylist()
        return ids

    def groups(self) -> list[str | None]:
        groups: list[str | None] = self._table["group"].to_pylist()
        return groups

    def fingerprints(self, sessions: np.ndarray) -> list[str]:
        fingerprints: list[str] = self._table["fingerprint"].take(sessions).to_pylist()
        return fingerprints

    def segments(self, session: int) -> list[Segment]:
        paths: list[Tokens] = []
        for shared, tail in zip(self._table["shared"][session].as_py(), self._table["tails"][session], strict=True):
            tokens = tail.values.to_numpy()
            paths.append(np.concatenate([paths[-1][:shared], tokens]) if shared else tokens)

        def span(path: int, start: int, stop: int) -> Span:
            return Span(paths[path], start, stop)

        messages = iter(self._table["messages"][session].as_py())

        def turn(row: list[int]) -> Turn:
            teacher, index = span(*row[4:7]) if row[4] >= 0 else None, next(messages)
            return Turn(span(*row[1:4]), teacher, range(*row[7:]), abs(index), index < 0)

        session_id = self._table["id"][session].as_py()
        rows = self._table["turns"][session].as_py()
        return [Segment(session_id, list(map(turn, rows))) for _, rows in groupby(rows, key=lambda row: row[0])]


class RevisedStore(Store):
    """A store in which some sessions have other hints, or fewer. Every session keeps its row, and so its step."""

    def __init__(self, path: Path, revisions: Path, rows: list[int]) -> None:
        """`revisions` holds the sessions of `rows` anew, but for those that have no turn left."""
        super().__init__(path)
        self._revisions = Store(revisions)
        ids, revised_rows = self.ids(), {name: row for row, name in enumerate(self._revisions.ids())}
        self._moved = {row: revised_rows.get(ids[row]) for row in rows}
        self.ce_tokens, self.kl_tokens = self.ce_tokens.copy(), self.kl_tokens.copy()
        for row, moved in self._moved.items():
            self.ce_tokens[row] = 0 if moved is None else self._revisions.ce_tokens[moved]
            self.kl_tokens[row] = 0 if moved is None else self._revisions.kl_tokens[moved]

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisedStore, (self.path, self._revisions.path, list(self._moved))

    def segments(self, session: int) -> list[Segment]:
        if session not in self._moved:
            return super().segments(session)
        moved = self._moved[session]
        return [] if moved is None else self._revisions.segments(moved)
