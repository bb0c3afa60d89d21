"""`task=ab`: did the treatment change the rate of tool failures, or of dissatisfaction?"""

from collections import Counter

import numpy as np
from pyarrow import compute, parquet
from scipy import special

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.experiment import Ratio, compare
from rwx_lightning.evaluation.user_sessions import table_of_sessions
from rwx_lightning.evaluation.user_table import UserTable, is_table
from rwx_lightning.files import new_file
from rwx_lightning.reports.charts import bar_chart
from rwx_lightning.reports.findings import Findings, estimates_chart
from rwx_lightning.reports.intervals import shown
from rwx_lightning.settings.evaluation import EvaluateSettings

_METRICS = {
    "tool_failure_rate": ("tool_failures", "tool_calls"),
    "dissatisfaction_rate": ("dissatisfaction", "judged_sessions"),
}
_MISMATCH_P_VALUE = 0.001


def _ratio(table: UserTable, above: str, below: str) -> Ratio | None:
    if above not in table:
        return None
    is_count = above.endswith("failures")
    if is_count and below not in table:
        raise InputError(f"input: the table has {above} but no {below}.")
    events = table.numbers(above, whole=is_count)
    trials = table.numbers(below, whole=True) if below in table else np.where(np.isnan(events), np.nan, 1.0)
    # A user may be new, or not have been judged. But a count that is missing is not a zero.
    table.require(~(np.isnan(events) & (trials > 0)), f"{above} is blank; write 0 if that is meant")
    events, trials = np.nan_to_num(events), np.nan_to_num(trials)
    table.require(events <= trials + 1e-9, f"{above} is more than {below if below in table else 1}")
    return events, trials


def run(settings: EvaluateSettings) -> Findings:
    path, design, skipped = settings.only_input, settings.ab, Counter[str]()
    if is_table(path):
        table = UserTable.read(path)
    else:
        built = table_of_sessions(settings, skipped)
        with new_file(settings.output / "users.parquet", "output") as file:
            parquet.write_table(built, file)
        table = UserTable(built, settings.output / "users.parquet")
    arms = compute.utf8_lower(table.text("arm"))
    in_control, treated = (compute.equal(arms, name.lower()).to_numpy() for name in (design.control, design.treatment))
    fix = "remove the row, or set ab.control and ab.treatment"
    table.require(in_control | treated, f"arm is neither {design.control!r} nor {design.treatment!r}; {fix}")
    users = {"control": int(in_control.sum()), "treatment": int(treated.sum())}
    if min(users.values()) < 2:
        raise InputError(f"input: {path} needs at least two users in each arm.")

    metrics = {}
    for name, (above, below) in _METRICS.items():
        if ratio := _ratio(table, above, below):
            if not (ratio[1][treated].any() and ratio[1][~treated].any()):
                raise InputError(f"input: one arm has no {below}; for sessions, see error_pattern.")
            metrics[name] = compare(ratio, _ratio(table, f"pre_{above}", f"pre_{below}"), treated, design.planned_users)
    expected = design.treatment_share * len(treated)
    p_value = float(special.chdtrc(1, (users["treatment"] - expected) ** 2 / (expected * (1 - design.treatment_share))))
    split = users | {"p_value": p_value, "mismatch": p_value < _MISMATCH_P_VALUE}

    notes = [f"{note}: {count:,}." for note, count in skipped.items()]
    notes.append("Intervals are 95% and sequential: they hold however often the experiment is looked at.")
    if split["mismatch"]:
        notes.append(
            f"WARNING: sample-ratio mismatch. {treated.mean():.1%} of users are in the treatment, not "
            f"{design.treatment_share:.0%} (ab.treatment_share), so do not trust these results."
        )
    changes = {
        name.replace("_", " "): {"value": m["relative_change"], "interval": m["interval"]}
        for name, m in metrics.items()
    }
    rows = [["Metric", "control", "treatment", "relative change", "significant", "CUPED"]]
    charts = [estimates_chart("Relative change (%)", changes)]
    for (name, change), one in zip(changes.items(), metrics.values(), strict=True):
        answers = ("yes" if one[key] else "no" for key in ("significant", "cuped"))
        rows.append([name, f"{one['control']:.2%}", f"{one['treatment']:.2%}", shown(change, "+.1%"), *answers])
        charts.append(bar_chart(f"{name.capitalize()} (%)", {arm: 100 * one[arm] for arm in users}, "{:.2f}"))
    sizes = [
        ["Users", *users, "p-value of the split"],
        ["", *(f"{count:,}" for count in users.values()), f"{p_value:.2g}"],
    ]
    return Findings("A live experiment", metrics | {"sample_ratio": split}, [rows, sizes], charts, notes)
