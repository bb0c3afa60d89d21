"""Put the preview together, for the terminal and as one page."""

import base64
import gzip
from itertools import groupby
from typing import Any

from pydantic_core import to_json
from rich.text import Text

from rwx_lightning.console import console, printable, show_table, tell
from rwx_lightning.errors import InputError
from rwx_lightning.previewing.colouring import Colouring, Run
from rwx_lightning.previewing.cost import epoch_cost
from rwx_lightning.previewing.tally import Tally
from rwx_lightning.privacy.for_training import CHOICES, HOLDS_PERSONAL_DATA
from rwx_lightning.reports.charts import Chart
from rwx_lightning.reports.page import write_page
from rwx_lightning.routing.turns import NO_OUTCOME
from rwx_lightning.running.assembly import build_data
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.training import PreviewSettings

_SESSIONS_PER_BLOCK = 64  # The page unpacks one block at a time.
_STYLES = {"imitate": "green", "correct": "red", "context": "bright_black", "hint": "yellow", "note": "italic"}


class _PageSessions:
    """An index of all sessions, and their runs in compressed blocks."""

    def __init__(self) -> None:
        self.index: list[list[Any]] = []
        self.blocks: list[str] = []
        self._runs: dict[Run, int] = {}
        self._sessions: list[list[int]] = []

    def add(self, session: Session, runs: list[Run], length: int) -> None:
        kinds = [run.kind for run in runs]
        self.index.append([session.id, session.outcome, length, kinds.count("imitate"), kinds.count("correct")])
        self._sessions.append([self._runs.setdefault(run, len(self._runs)) for run in runs])
        if len(self._sessions) == _SESSIONS_PER_BLOCK:
            self.close_block()

    def close_block(self) -> None:
        packed = gzip.compress(to_json({"runs": list(self._runs), "sessions": self._sessions}), 5, mtime=0)
        self.blocks.append(base64.b64encode(packed).decode())
        self._runs, self._sessions = {}, []


def preview(settings: PreviewSettings) -> None:
    data = build_data(settings)
    data.load(strict=False)
    tally, colouring, page = Tally(), Colouring(data.tokenizer), _PageSessions()
    shown: tuple[str, list[Run]] | None = None
    for row, session in data.preparation.stored_sessions(data.store):
        segments = data.store.segments(row)
        tally.add(session, segments)
        runs = list(colouring.runs(session, segments))
        page.add(session, runs, tally.lengths[-1])
        # Unless one is asked for, the first session with a correction.
        is_better = not shown or (_has_hint(runs) and not _has_hint(shown[1]))
        if session.id == settings.session or (settings.session is None and is_better):
            shown = session.id, runs
    page.close_block()
    if settings.session is not None and not shown:
        raise InputError(f"session: no session that is kept has the id {settings.session!r}.")

    tables, advice = tally.tables(data), tally.advice()
    if len(data.store):
        tables.append([["An epoch", ""], *map(list, epoch_cost(data, settings).items())])
    if NO_OUTCOME in data.report.sessions_left_out:
        advice.append("`train` refuses sessions with no outcome: add theirs, or set data.default_outcome.")
    if HOLDS_PERSONAL_DATA in data.report.sessions_left_out:
        advice.append(f"Sessions with personal data are dropped: {CHOICES}.")
    if data.report.rule_hints:
        advice.append(
            f"{data.report.rule_hints:,} of the corrected turns have hints made by rule. "
            "`train` tries those with the model first, and leaves out each that fails."
        )
    if data.report.stand_in_reason:
        advice.append(f"The model's chat template {data.report.stand_in_reason}. The packaged one stands in.")
    if shown:
        _show_session(*shown, whole=settings.session is not None)
    for table in tables:
        show_table(table[0], table[1:])
    for line in advice:
        tell(line)
    if settings.html:
        with (chart := Chart()).axes("Sessions by length", (4.6, 2.2)) as axes:
            axes.hist(tally.lengths, bins=30)
            axes.set_xlabel("tokens")
        values = {
            "tables": tables,
            "advice": advice,
            "chart": chart,
            "sessions": page,
            "per_block": _SESSIONS_PER_BLOCK,
        }
        first = next((number for number, row in enumerate(page.index) if shown and row[0] == shown[0]), 0)
        write_page(settings.html, "preview", title=f"What {settings.data.path.name} would train", first=first, **values)
        tell(f"Every session, token by token: {settings.html}")


def _has_hint(runs: list[Run]) -> bool:
    return any(run.kind == "hint" for run in runs)


def _show_session(name: str, runs: list[Run], whole: bool) -> None:
    tell(f"Session {name}" + ("" if whole else ", with long context shortened (session=ID shows any in full)"))
    for kind, group in groupby(runs, key=lambda run: run.kind):
        pieces = [piece for run in group for piece in run.pieces]
        if kind == "context" and not whole and len(pieces) > 60:
            pieces[25:-25] = [f" [... {len(pieces) - 50:,} tokens ...] "]
        text = Text(f"{kind:8} ", "bold " + _STYLES[kind])
        for number, piece in enumerate(pieces):  # Every other target token is underlined, to show where they part.
            underline = " underline" * (number % 2 and kind in ("imitate", "correct"))
            text.append(
                printable(piece, keep="\n").replace("\n", "\n" + " " * 9), f"not bold {_STYLES[kind]}{underline}"
            )
        console.print(text, soft_wrap=True)
