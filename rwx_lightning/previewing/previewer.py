"""Put the preview together, for the terminal and as one page."""

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.command_line import CommandLine
from rwx_lightning.console import show_table, tell
from rwx_lightning.errors import InputError
from rwx_lightning.models import loading
from rwx_lightning.previewing.answer import Answer, answer
from rwx_lightning.previewing.colouring import Colouring
from rwx_lightning.previewing.cost import epoch_cost
from rwx_lightning.previewing.kept import KeptSessions
from rwx_lightning.previewing.listing import KEPT, WITH_CORRECTIONS, Listing, dropped_listing, kept_listing
from rwx_lightning.previewing.memory import MemoryEstimate
from rwx_lightning.previewing.page import PreviewPage
from rwx_lightning.previewing.recipe import Recipe
from rwx_lightning.previewing.tally import Tally
from rwx_lightning.previewing.terminal import show_session
from rwx_lightning.reports.page import Table
from rwx_lightning.running.assembly import build_data
from rwx_lightning.settings.previewing import PreviewSettings


class _Featured:
    """The session to show first: the first of the most telling kind, among those that have the id asked for."""

    def __init__(self, asked_for: str | None, recipe: Recipe) -> None:
        self._asked_for = asked_for
        self._recipe = recipe
        self.listing: Listing | None = None
        self.place = 0  # In the page's list.
        self._interest = -1

    def consider(self, session_id: str, listing: Listing, place: int) -> None:
        if self._asked_for not in (None, session_id):
            return
        has_targets = any(run.kind in self._recipe.labels for run in listing.runs)
        interest = sum([KEPT in listing.tags, has_targets, WITH_CORRECTIONS in listing.tags])
        if interest > self._interest:
            self.listing = listing
            self.place = place
            self._interest = interest


def preview(settings: PreviewSettings, train: CommandLine) -> None:
    """`train` is the command whose data is shown."""
    recipe = Recipe.of(settings)
    data = build_data(settings)
    refusal = _load(data, settings)

    kept_sessions = KeptSessions(data, recipe)
    colouring = Colouring(data.tokenizer, recipe)
    tally = Tally(recipe)
    page = PreviewPage(recipe)
    featured = _Featured(settings.session, recipe)
    for place, (where, session, row, why_left_out) in enumerate(data.preparation.fates(data.store)):
        if row is None:
            assert why_left_out
            listing = dropped_listing(where, session, why_left_out, data.settings)
        else:
            kept = kept_sessions.read(row, session)
            tally.add(kept)
            listing = kept_listing(where, kept, list(colouring.runs(kept)), recipe)
        if settings.html:
            page.add(listing)
        featured.consider(session.id, listing, place)
    if settings.session is not None and featured.listing is None:
        raise InputError(f"session: no session has the id {settings.session!r}.")

    opening = answer(data, recipe, tally, refusal, train)
    tables = _tables(data, tally)
    if len(data.train_sessions):
        frame = loading.frame(loading.located(settings.model.name))
        tables.append(epoch_cost(data, settings, frame))
        memory = MemoryEstimate(data, settings, frame)
        tables.append(memory.table())
        opening.advice.append(memory.advice())
    _show_answer(opening)
    if featured.listing:
        show_session(featured.listing, in_full=settings.session is not None)
    for headings, *rows in tables:
        show_table(headings, rows)
    if settings.html:
        names = ", ".join(source.short_name for source in settings.data.sources if source.key == "data.path")
        page.write(settings.html, f"What {names} would train", opening, tables, tally.lengths, featured.place)
        tell(f"Every session, token by token: {settings.html}")


def _load(data: SessionDataModule, settings: PreviewSettings) -> str | None:
    """Load the data as `train` does. If that refuses data which can still be shown, return its error."""
    try:
        data.setup()
        data.require_targets(settings.loss.imitate)
    except InputError as refusal:
        data.load(strict=False)  # This raises too, if there is nothing to show.
        return str(refusal)
    return None


def _tables(data: SessionDataModule, tally: Tally) -> list[Table]:
    tables = tally.tables(data)
    if by_source := data.split.table():
        tables.insert(1, by_source)
    return tables


def _show_answer(opening: Answer) -> None:
    tell(opening.verdict)
    for line in opening.advice:
        tell(line)
    tell(f"{opening.next_step} {opening.command}".rstrip())
    tell("")
