"""The conclusion, tables and charts of tool errors."""

from itertools import islice
from pathlib import Path

from rwx_lightning.command_line import CommandLine, override
from rwx_lightning.evaluation.tool_errors.tally import Tally
from rwx_lightning.reports.charts import estimates_chart
from rwx_lightning.reports.estimates import Estimate, in_words, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.page import Table
from rwx_lightning.reports.verdicts import Conclusion, Difference, overall, points_cell, sentence
from rwx_lightning.sessions.schema import Json

_SHOWN_TOOLS = 20


def findings_of(tallies: dict[str, Tally], paths: dict[str, Path]) -> Findings:
    """Both have each input by its name. Every later input is compared with the first."""
    baseline, *others = tallies
    sets = {name: tally.results() for name, tally in tallies.items()}
    differences = {name: _differences(tallies[name], tallies[baseline]) for name in others}
    comparisons = {
        name: {"against": baseline, "verdict": overall(differences[name])}
        | tallies[name].changes_from(tallies[baseline])
        for name in others
    }
    conclusion = _of_one_set(sets[baseline], paths[baseline])
    results = sets[baseline]
    tables = [_overview_table(sets)]
    if comparisons:
        conclusion = _of_several_sets(baseline, differences)
        results = {"sets": sets, "comparisons": comparisons}
        tables.append(_changes_table(baseline, comparisons))
    if any(figures["by_kind"] for figures in sets.values()):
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
    return Findings("Tool errors", conclusion, results, tables, charts, notes)


def _differences(tally: Tally, baseline: Tally) -> list[Difference]:
    measured = tally.error_rate_against(baseline), tally.success_against(baseline)
    return [difference for difference in measured if difference]


def _of_one_set(figures: Json, path: Path) -> Conclusion:
    if not figures["calls"]:
        return Conclusion(
            "The log has no tool results.", "Check how it is read, with the preview command.", is_warning=True
        )
    answer = f"{figures['failures']:,} of {figures['calls']:,} calls failed: {in_words(_error_rate(figures))}."
    if not figures["failures"]:
        return Conclusion(answer, "If some did fail, say what a failure looks like in error_pattern.")
    worst_tool, of_tool = next(iter(figures["by_tool"].items()))
    curating = CommandLine("curate", (override("input", path), "output=curated"))
    return Conclusion(
        f"{answer} The tool with the most failures is {worst_tool}, with {of_tool['failures']:,}.",
        f"Flag the failures that were avoidable: {curating}",
    )


def _of_several_sets(baseline: str, differences: dict[str, list[Difference]]) -> Conclusion:
    compared = {name: measured for name, measured in differences.items() if measured}
    if not compared:
        return Conclusion(
            f"Nothing can be compared with {baseline}: one side has no tool results, and no outcomes.",
            "Check how each log is read, with the preview command.",
            is_warning=True,
        )
    answer = " ".join(sentence(name, baseline, measured) for name, measured in compared.items())
    verdicts = {name: overall(measured) for name, measured in compared.items()}
    if better := [name for name, verdict in verdicts.items() if verdict == "better"]:
        return Conclusion(answer, f"Confirm {' or '.join(better)} with task=ab, since logs may differ in their tasks.")
    if "unclear" in verdicts.values():
        return Conclusion(answer, "Compare more sessions: four times as many halve the interval.")
    return Conclusion(answer, f"Keep the agent of {baseline}, and see in the tables which tools fail.")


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
            points_cell(changes["rate"]),
            points_cell(changes["task_success"]),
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
