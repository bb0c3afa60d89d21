"""The preview as one web page, on which any session can be found and shown token by token."""

import base64
import gzip
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from rwx_lightning.previewing.answer import Answer
from rwx_lightning.previewing.colouring import Run
from rwx_lightning.previewing.listing import TAGS, Listing
from rwx_lightning.previewing.recipe import Recipe
from rwx_lightning.reports.charts import Chart
from rwx_lightning.reports.page import Table, write_page

_SESSIONS_PER_BLOCK = 64  # The page unpacks one block at a time.


class _IndexEntry(NamedTuple):
    """A session in the page's list. The page's script reads these fields of its `Listing` by their order."""

    name: str
    where: str
    status: str
    tags: list[str]


class PreviewPage:
    """Gathers an index of all sessions, and their runs in compressed blocks."""

    def __init__(self, recipe: Recipe) -> None:
        self._labels = recipe.labels
        self.index: list[_IndexEntry] = []
        self.blocks: list[str] = []
        # The open block holds each distinct run once, and each session as the numbers of its runs.
        self._run_numbers: dict[Run, int] = {}
        self._sessions: list[list[int]] = []

    def add(self, listing: Listing) -> None:
        self.index.append(_IndexEntry(listing.name, listing.where, listing.status, listing.tags))
        self._sessions.append([self._run_numbers.setdefault(run, len(self._run_numbers)) for run in listing.runs])
        if len(self._sessions) == _SESSIONS_PER_BLOCK:
            self._close_block()

    def write(
        self, path: Path, title: str, answer: Answer, tables: list[Table], lengths: list[int], first: int
    ) -> None:
        """`lengths` is those of the kept sessions. `first` is the place of the session that the page opens on."""
        self._close_block()
        chart = Chart()
        if lengths:
            with chart.axes("Sessions by length", (4.6, 2.2)) as axes:
                axes.hist(lengths, bins=30)
                axes.set_xlabel("tokens")
        write_page(
            path,
            "preview",
            title=title,
            answer=answer,
            tables=tables,
            chart=chart,
            labels=self._labels,
            tags={tag: sum(tag in entry.tags for entry in self.index) for tag in TAGS},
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
