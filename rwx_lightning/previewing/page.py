"""The preview as one web page, on which any session can be found and shown token by token."""

import base64
import gzip
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from rwx_lightning.previewing.colouring import Run
from rwx_lightning.reports.charts import Chart
from rwx_lightning.reports.page import Table, write_page
from rwx_lightning.routing.turns import Treatment
from rwx_lightning.sessions.schema import Outcome, Session

_SESSIONS_PER_BLOCK = 64  # The page unpacks one block at a time.


class _IndexEntry(NamedTuple):
    """A session in the page's list. The page's script reads these fields by their order."""

    id: str
    outcome: Outcome | None
    length: int
    imitated_turns: int
    corrected_turns: int


class PreviewPage:
    """Gathers an index of all sessions, and their runs in compressed blocks."""

    def __init__(self) -> None:
        self.index: list[_IndexEntry] = []
        self.blocks: list[str] = []
        # The open block holds each distinct run once, and each session as the numbers of its runs.
        self._run_numbers: dict[Run, int] = {}
        self._sessions: list[list[int]] = []

    def add(self, session: Session, runs: list[Run], length: int) -> None:
        kinds = [run.kind for run in runs]
        imitated = kinds.count(Treatment.IMITATE)
        corrected = kinds.count(Treatment.CORRECT)
        self.index.append(_IndexEntry(session.id, session.outcome, length, imitated, corrected))
        self._sessions.append([self._run_numbers.setdefault(run, len(self._run_numbers)) for run in runs])
        if len(self._sessions) == _SESSIONS_PER_BLOCK:
            self._close_block()

    def write(self, path: Path, title: str, tables: list[Table], advice: list[str], opens_on: str | None) -> None:
        """`opens_on` is the id of the session that the page shows first."""
        self._close_block()
        chart = Chart()
        with chart.axes("Sessions by length", (4.6, 2.2)) as axes:
            axes.hist([entry.length for entry in self.index], bins=30)
            axes.set_xlabel("tokens")
        first = 0
        if opens_on is not None:
            first = [entry.id for entry in self.index].index(opens_on)
        write_page(
            path,
            "preview",
            title=title,
            tables=tables,
            advice=advice,
            chart=chart,
            sessions=self,
            per_block=_SESSIONS_PER_BLOCK,
            first=first,
        )

    def _close_block(self) -> None:
        block = to_json({"runs": list(self._run_numbers), "sessions": self._sessions})
        packed = gzip.compress(block, compresslevel=5, mtime=0)
        self.blocks.append(base64.b64encode(packed).decode())
        self._run_numbers = {}
        self._sessions = []
