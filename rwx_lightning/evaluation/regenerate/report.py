"""The tables and charts of regenerated turns."""

from rwx_lightning.evaluation.regenerate.cases import Case
from rwx_lightning.evaluation.regenerate.comparison import ALL_FLAGGED, MEASURES, Measure
from rwx_lightning.evaluation.regenerate.conclusion import conclude
from rwx_lightning.evaluation.regenerate.generations import Generation
from rwx_lightning.reports.charts import Chart, estimates_chart
from rwx_lightning.reports.estimates import shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.page import Table
from rwx_lightning.reports.verdicts import points_cell
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import EvaluateSettings

_MAX_SHOWN_TURNS = 300


def findings_of(
    results: Json, examples: dict[Case, dict[str, Generation]], settings: EvaluateSettings, notes: list[str]
) -> Findings:
    """`results` is for results.json. `examples` has one reply to each flagged turn under each condition."""
    conditions = results["conditions"]
    tables = []
    charts = []
    for name, measure in MEASURES.items():
        groups = _shown_groups(results["by_evidence"], name)
        if not groups:
            continue
        tables.append(_table(measure, groups, conditions))
        if measure.only_group is None:
            charts.append(_chart(measure, groups, conditions))
    details = list(examples.items())[:_MAX_SHOWN_TURNS]
    verdict, conclusion = conclude(results, settings)
    results = {"verdict": verdict} | results
    return Findings(
        "Regenerated turns", conclusion, results, tables, charts, notes, template="regenerate", details=details
    )


def _shown_groups(by_evidence: dict[str, Json], name: str) -> dict[str, Json]:
    """One measure's figures, for each group that its table shows."""
    groups = {}
    for group, by_measure in by_evidence.items():
        if name in by_measure and MEASURES[name].only_group in (None, group):
            groups[group] = by_measure[name]
    if len(groups) == 2:  # With one kind of evidence, the sum would repeat it.
        del groups[ALL_FLAGGED]
    return groups


def _table(measure: Measure, groups: dict[str, Json], conditions: list[str]) -> Table:
    form = ".1%" if measure.is_share else ".0f"
    table = [[measure.title, "turns", *conditions, "change"]]
    for group, figures in groups.items():
        sides = [shown(figures[condition], form) for condition in conditions]
        change = points_cell(figures["change"]) if measure.is_share else shown(figures["change"], f"+{form}")
        table.append([group, f"{figures['turns']:,}", *sides, change])
    return table


def _chart(measure: Measure, groups: dict[str, Json], conditions: list[str]) -> Chart:
    bars = {}
    for group, figures in groups.items():
        for condition in conditions:
            bars[f"{group}: {condition}"] = figures[condition]
    return estimates_chart(f"{measure.title} (%)", bars)
