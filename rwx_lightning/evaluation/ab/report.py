"""The tables and charts of a live experiment."""

from rwx_lightning.reports.charts import bar_chart, estimates_chart
from rwx_lightning.reports.estimates import Estimate, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.page import Table
from rwx_lightning.sessions.schema import Json

_YES_OR_NO = {True: "yes", False: "no"}


def findings_of(metrics: dict[str, Json], split: Json, notes: list[str]) -> Findings:
    """`metrics` has the comparison of the arms on each metric, and `split` has their sizes."""
    by_title = {name.replace("_", " "): metric for name, metric in metrics.items()}
    changes = {title: _relative_change(metric) for title, metric in by_title.items()}
    charts = [estimates_chart("Relative change (%)", changes)]
    for title, metric in by_title.items():
        percentages = {"control": 100 * metric["control"], "treatment": 100 * metric["treatment"]}
        charts.append(bar_chart(f"{title.capitalize()} (%)", percentages, "{:.2f}"))
    tables = [_metrics_table(by_title), _split_table(split)]
    return Findings("A live experiment", metrics | {"sample_ratio": split}, tables, charts, notes)


def _relative_change(metric: Json) -> Estimate:
    return Estimate(value=metric["relative_change"], interval=metric["interval"])


def _metrics_table(metrics: dict[str, Json]) -> Table:
    table = [["Metric", "control", "treatment", "relative change", "significant", "CUPED"]]
    for title, metric in metrics.items():
        row = [
            title,
            f"{metric['control']:.2%}",
            f"{metric['treatment']:.2%}",
            shown(_relative_change(metric), "+.1%"),
            _YES_OR_NO[metric["significant"]],
            _YES_OR_NO[metric["cuped"]],
        ]
        table.append(row)
    return table


def _split_table(split: Json) -> Table:
    return [
        ["Users", "control", "treatment", "p-value of the split"],
        ["", f"{split['control']:,}", f"{split['treatment']:,}", f"{split['p_value']:.2g}"],
    ]
