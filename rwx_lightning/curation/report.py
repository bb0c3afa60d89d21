"""Curation's report.html: the funnel, retention by length, the groups of failures, and each flagged turn."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rwx_lightning.curation.funnel import Funnel
from rwx_lightning.curation.output import Output
from rwx_lightning.logs.reader import Reader
from rwx_lightning.reports.charts import Chart, bar_chart
from rwx_lightning.reports.page import write_page
from rwx_lightning.reports.verdicts import Conclusion
from rwx_lightning.sessions.schema import Json, Message, Session
from rwx_lightning.settings.curation import CurateSettings

_MAX_SHOWN_TURNS = 2000
_MAX_SHOWN_GROUPS = 100


def write_report(
    settings: CurateSettings, output: Output, funnel: Funnel, conclusion: Conclusion, notes: list[str]
) -> None:
    write_page(
        output.report,
        "curation",
        title=f"Curation of {settings.input.name}",
        conclusion=conclusion,
        advice=notes,
        tables=funnel.tables(),
        charts=[bar_chart("Sessions left", funnel.left_after_stages(), "{:,.0f}"), _retention_chart(funnel)],
        groups=funnel.failure_groups.ranked()[:_MAX_SHOWN_GROUPS],
        failures=funnel.failure_groups.total,
        most_groups=_MAX_SHOWN_GROUPS,
        turns=islice(_flagged_turns(output.kept), _MAX_SHOWN_TURNS),
        most=_MAX_SHOWN_TURNS,
    )


def _retention_chart(funnel: Funnel) -> Chart:
    percentages = {}
    for tokens, band in sorted(funnel.bands.items()):
        percentages[f"under {tokens:,} tokens ({band.read:,})"] = 100 * band.kept / band.read
    return bar_chart("Kept, by estimated length (%)", percentages, "{:.0f}")


def _flagged_turns(path: Path) -> Iterator[Json]:
    """What the page shows of each flagged turn in the kept sessions."""
    for _, session in Reader(path):
        errors_by_turn: dict[int, list[Message]] = defaultdict(list)
        for turn, _, result in session.results():
            if result.is_error:
                errors_by_turn[turn].append(result)
        for index, message in enumerate(session.messages):
            if message.is_bad_turn:
                yield {
                    "session": session.id,
                    "index": index,
                    "turn": message,
                    "cited": _cited_messages(session, message),
                    "errors": errors_by_turn[index],
                }


def _cited_messages(session: Session, turn: Message) -> list[tuple[int, Message]]:
    """The evidence and the complaints that a turn's labels name, each after its index."""
    cited = set()
    for label in turn.curation or []:
        cited.update(label.get("evidence", []))
        cited.add(label.get("complaint"))
    # Labels that came with the log may hold anything.
    indices = [index for index in cited if isinstance(index, int) and 0 <= index < len(session.messages)]
    return [(index, session.messages[index]) for index in sorted(indices)]
