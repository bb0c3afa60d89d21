"""The tables and charts of tool errors."""

from itertools import islice

from rwx_lightning.reports.charts import estimates_chart
from rwx_lightning.reports.estimates import Estimate, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.page import Table
from rwx_lightning.sessions.schema import Json

_SHOWN_TOOLS = 20


def findings_of(sets: dict[str, Json], comparisons: dict[str, Json]) -> Findings:
    """`sets` has each input's results. `comparisons` has how each but the first differs from the first."""
    baseline, *_ = sets
    results = sets[baseline]
    tables = [_overview_table(sets)]
    if comparisons:
        results = {"sets": sets, "comparisons": comparisons}
        tables.append(_changes_table(baseline, comparisons))
    tables.append(_kinds_table(sets))
    charts = [
        estimates_chart("Tool error rate (%)", {name: _error_rate(figures) for name, figures in sets.items()}),
        estimates_chart("Task success (%)", {name: figures["task_success"] for name, figures in sets.items()}),
    ]
    for name, figures in sets.items():
        worst_tools = dict(islice(figures["by_tool"].items(), _SHOWN_TOOLS))
        tables.append(_tools_table(name, worst_tools))
        failing = {tool: _error_rate(of_tool) for tool, of_tool in worst_tools.items() if of_tool["failures"]}
        charts.append(estimates_chart(f"By tool: {name} (%)", failing))
    notes = ["Intervals are 95%, clustered by group, or else by session."]
    return Findings("Tool errors", results, tables, charts, notes)


def _error_rate(figures: Json) -> Estimate:
    return Estimate(value=figures["rate"], interval=figures["interval"])


def _overview_table(sets: dict[str, Json]) -> Table:
    table = [["Set", "failures", "calls", "error rate", "task success", "calls with no status"]]
    for name, figures in sets.items():
        row = [
            name,
            f"{figures['failures']:,}",
            f"{figures['calls']:,}",
            shown(_error_rate(figures), ".2%"),
            shown(figures["task_success"]),
            f"{figures['calls_without_status']:,}",
        ]
        table.append(row)
    return table


def _changes_table(baseline: str, comparisons: dict[str, Json]) -> Table:
    table = [[f"Change from {baseline}", "error rate", "task success", "calls a session"]]
    for name, changes in comparisons.items():
        row = [
            name,
            shown(changes["rate"], "+.2%"),
            shown(changes["task_success"], "+.1%"),
            shown(changes["calls_per_session"], "+.2f"),
        ]
        table.append(row)
    return table


def _kinds_table(sets: dict[str, Json]) -> Table:
    counts_by_set = [figures["by_kind"] for figures in sets.values()]
    kinds = dict.fromkeys(kind for counts in counts_by_set for kind in counts)
    table = [["Failures by kind", *sets]]
    for kind in kinds:
        cells = [f"{counts.get(kind, 0):,}" for counts in counts_by_set]
        table.append([kind, *cells])
    return table


def _tools_table(name: str, tools: dict[str, Json]) -> Table:
    table = [[f"By tool: {name}", "failures", "calls", "error rate"]]
    for tool, figures in tools.items():
        table.append([tool, f"{figures['failures']:,}", f"{figures['calls']:,}", shown(_error_rate(figures))])
    return table
