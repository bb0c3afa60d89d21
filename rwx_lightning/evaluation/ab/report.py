"""The conclusion, tables and charts of a live experiment."""

from rwx_lightning.reports.charts import bar_chart, estimates_chart
from rwx_lightning.reports.estimates import Estimate, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.page import Table
from rwx_lightning.reports.verdicts import Conclusion, Difference, overall, points_cell, sentence
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import ExperimentSettings

_LARGEST_SHOWN_FACTOR = 10  # A relative change that may be larger than this is shown by its lower end alone.


def findings_of(metrics: dict[str, Json], split: Json, design: ExperimentSettings, notes: list[str]) -> Findings:
    """`metrics` has the comparison of the arms on each metric, and `split` has their sizes."""
    by_title = {name.replace("_", " "): metric for name, metric in metrics.items()}
    changes = {title: metric["difference"] for title, metric in by_title.items()}
    charts = [estimates_chart(f"{design.treatment} minus {design.control} (points)", changes)]
    for title, metric in by_title.items():
        percentages = {design.control: 100 * metric["control"], design.treatment: 100 * metric["treatment"]}
        charts.append(bar_chart(f"{title.capitalize()} (%)", percentages, "{:.2f}"))
    if adjusted := [title for title, metric in by_title.items() if metric["cuped"]]:
        notes = [*notes, f"Adjusted for each user's past (CUPED): {', '.join(adjusted)}."]

    conclusion = _mismatch(split, design) if split["mismatch"] else _conclusion(by_title, split, design)
    tables = [
        *(_metric_table(title, metric, design) for title, metric in by_title.items()),
        _users_table(split, design),
    ]
    return Findings("A live experiment", conclusion, metrics | {"sample_ratio": split}, tables, charts, notes)


def _users(split: Json) -> int:
    return int(split["control"] + split["treatment"])


def _mismatch(split: Json, design: ExperimentSettings) -> Conclusion:
    share = split["treatment"] / _users(split)
    return Conclusion(
        f"Do not trust this experiment: it has a sample-ratio mismatch. {share:.1%} of its {_users(split):,} users are "
        f"in {design.treatment}, and {design.treatment_share:.1%} were meant to be, so the arms may hold unlike users.",
        "Find where users are assigned or logged unevenly. If the split was intended, set ab.treatment_share.",
        is_warning=True,
    )


def _conclusion(metrics: dict[str, Json], split: Json, design: ExperimentSettings) -> Conclusion:
    differences = [
        Difference(title, metric["treatment"], metric["control"], metric["difference"], metric["verdict"])
        for title, metric in metrics.items()
    ]
    progress = f"{_users(split):,} of the {design.planned_users:,} users that it planned for (ab.planned_users)"
    if _users(split) < design.planned_users:
        if_unclear = f"Keep the experiment running: it has only {progress}."
    else:
        if_unclear = f"Keep {design.control}, or run on to look for a smaller change: the experiment has {progress}."
    next_steps = {
        "better": f"You can stop the experiment, and give {design.treatment} to everyone.",
        "worse": f"Stop the experiment, and keep {design.control}.",
        "mixed": "Decide which measure matters more, before you give either arm to everyone.",
        "unclear": if_unclear,
    }
    return Conclusion(sentence(design.treatment, design.control, differences), next_steps[overall(differences)])


def _metric_table(title: str, metric: Json, design: ExperimentSettings) -> Table:
    return [
        [title.capitalize(), ""],
        [design.control, f"{metric['control']:.2%}"],
        [design.treatment, f"{metric['treatment']:.2%}"],
        ["change", points_cell(metric["difference"])],
        ["relative change", _relative_change(metric)],
        [f"verdict on {design.treatment}", metric["verdict"]],
    ]


def _relative_change(metric: Json) -> str:
    change = metric["relative_change"]
    if change is None:
        return "none, from a rate of 0"
    if metric["interval"] is None:
        return f"{change:+.1%} (too little data for an interval)"
    low, high = metric["interval"]
    if high > _LARGEST_SHOWN_FACTOR:
        return f"{change:+.1%} (at least {low:+.1%})"
    return shown(Estimate(value=change, interval=[low, high]), "+.1%")


def _users_table(split: Json, design: ExperimentSettings) -> Table:
    return [
        ["Users", ""],
        [design.control, f"{split['control']:,}"],
        [design.treatment, f"{split['treatment']:,}"],
        ["planned, in all", f"{design.planned_users:,}"],
        ["p-value of the split", f"{split['p_value']:.2g}"],
    ]
