"""Put the preview together, for the terminal and as one page."""

from rwx_lightning.console import show_table, tell
from rwx_lightning.errors import InputError
from rwx_lightning.previewing.colouring import HINT, Colouring, Run
from rwx_lightning.previewing.cost import epoch_cost
from rwx_lightning.previewing.page import PreviewPage
from rwx_lightning.previewing.tally import Tally
from rwx_lightning.previewing.terminal import show_session
from rwx_lightning.privacy.for_training import CHOICES, HOLDS_PERSONAL_DATA
from rwx_lightning.routing.turns import NO_OUTCOME
from rwx_lightning.running.assembly import build_data
from rwx_lightning.settings.previewing import PreviewSettings
from rwx_lightning.tokenizing.preparation import DataReport


class _Featured:
    """The session to print: the one that was asked for, else the first with a correction, else the first."""

    def __init__(self, asked_for: str | None) -> None:
        self._asked_for = asked_for
        self.id: str | None = None
        self.runs: list[Run] = []

    def consider(self, session_id: str, runs: list[Run]) -> None:
        if self._asked_for is not None:
            is_better = session_id == self._asked_for
        else:
            is_better = self.id is None or (_has_hint(runs) and not _has_hint(self.runs))
        if is_better:
            self.id = session_id
            self.runs = runs


def _has_hint(runs: list[Run]) -> bool:
    return any(run.kind == HINT for run in runs)


def preview(settings: PreviewSettings) -> None:
    data = build_data(settings)
    data.load(strict=False)

    colouring = Colouring(data.tokenizer)
    tally = Tally()
    page = PreviewPage()
    featured = _Featured(settings.session)
    for row, session in data.preparation.stored_sessions(data.store):
        segments = data.store.segments(row)
        runs = list(colouring.runs(session, segments))
        tally.add(session, segments)
        page.add(session, runs, length=tally.lengths[-1])
        featured.consider(session.id, runs)
    if settings.session is not None and featured.id is None:
        raise InputError(f"session: no session that is kept has the id {settings.session!r}.")

    tables = tally.tables(data)
    if by_source := data.split.table():
        tables.insert(1, by_source)
    if len(data.train_sessions):
        tables.append(epoch_cost(data, settings))
    advice = tally.advice() + data.split.warnings() + _advice_on(data.report)

    if featured.id is not None:
        show_session(featured.id, featured.runs, in_full=settings.session is not None)
    for headings, *rows in tables:
        show_table(headings, rows)
    for line in advice:
        tell(line)
    if settings.html:
        names = ", ".join(source.short_name for source in settings.data.sources if source.key == "data.path")
        page.write(settings.html, f"What {names} would train", tables, advice, opens_on=featured.id)
        tell(f"Every session, token by token: {settings.html}")


def _advice_on(report: DataReport) -> list[str]:
    advice = []
    if NO_OUTCOME in report.sessions_left_out:
        advice.append("`train` refuses sessions with no outcome: add theirs, or set data.default_outcome.")
    if HOLDS_PERSONAL_DATA in report.sessions_left_out:
        advice.append(f"Sessions with personal data are dropped: {CHOICES}.")
    if report.rule_hints:
        advice.append(
            f"{report.rule_hints:,} of the corrected turns have hints made by rule. "
            "`train` tries those with the model first, and leaves out each that fails."
        )
    if report.stand_in_reason:
        advice.append(f"The model's chat template {report.stand_in_reason}. The packaged one stands in.")
    return advice
