"""Read or build the table of users, and compare the two arms on each metric that it has."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from pyarrow import compute, parquet

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.ab.report import findings_of
from rwx_lightning.evaluation.ab.statistics import Mask, Ratio, compare, sample_ratio
from rwx_lightning.evaluation.ab.user_sessions import table_of_sessions
from rwx_lightning.evaluation.ab.user_table import BEFORE, UserTable, is_table
from rwx_lightning.evaluation.inputs import USERS_FILE
from rwx_lightning.files import new_file
from rwx_lightning.reports.findings import Findings
from rwx_lightning.settings.evaluation import EvaluateSettings

_ROUNDING = 1e-9  # A sum of probabilities may pass its number of trials by this much.


class _Metric(NamedTuple):
    """The two columns whose sums make a rate."""

    events: str
    trials: str
    is_count: bool  # If not, the events are a sum of probabilities, and the column of trials is optional.

    def before_experiment(self) -> "_Metric":
        return _Metric(BEFORE + self.events, BEFORE + self.trials, self.is_count)


_METRICS = {
    "tool_failure_rate": _Metric("tool_failures", "tool_calls", is_count=True),
    "dissatisfaction_rate": _Metric("dissatisfaction", "judged_sessions", is_count=False),
}


def run(settings: EvaluateSettings) -> Findings:
    not_judged: Counter[str] = Counter()
    table = _user_table(settings, not_judged)
    treated = _treated_users(table, settings)

    metrics = {}
    for name, metric in _METRICS.items():
        ratio = _ratio(table, metric)
        if ratio is None:
            continue
        if not (ratio.trials[treated].any() and ratio.trials[~treated].any()):
            raise InputError(f"input: one arm has no {metric.trials}; for sessions, see error_pattern.")
        before = _ratio(table, metric.before_experiment())
        metrics[name] = compare(ratio, before, treated, settings.ab.planned_users)
    split = sample_ratio(treated, settings.ab.treatment_share)

    notes = [f"Sessions not judged: {reason}: {count:,}." for reason, count in not_judged.items()]
    notes.append("Intervals are 95% and sequential: they hold however often the experiment is looked at.")
    if split["mismatch"]:
        metrics = {name: metric | {"verdict": "invalid", "significant": False} for name, metric in metrics.items()}
    return findings_of(metrics, split, settings.ab, notes)


def _user_table(settings: EvaluateSettings, not_judged: Counter[str]) -> UserTable:
    """The input itself if it is a table. Otherwise the table is built from its sessions, and saved."""
    if is_table(settings.only_input):
        return UserTable.read(settings.only_input)
    table = table_of_sessions(settings, not_judged)
    path = settings.output / USERS_FILE
    with new_file(path, "output") as file:
        parquet.write_table(table, file)
    return UserTable(table, path)


def _treated_users(table: UserTable, settings: EvaluateSettings) -> Mask:
    """Which users are in the treatment. All the others must be in the control."""
    design = settings.ab
    arms = compute.utf8_lower(table.text("arm"))
    in_control = compute.equal(arms, design.control.lower()).to_numpy()
    treated: Mask = compute.equal(arms, design.treatment.lower()).to_numpy()
    fix = "remove the row, or set ab.control and ab.treatment"
    table.require(in_control | treated, f"arm is neither {design.control!r} nor {design.treatment!r}; {fix}")
    if min(in_control.sum(), treated.sum()) < 2:
        raise InputError(f"input: {settings.only_input} needs at least two users in each arm.")
    return treated


def _ratio(table: UserTable, metric: _Metric) -> Ratio | None:
    """The metric's two columns, or None if the table does not have it."""
    if metric.events not in table:
        return None
    if metric.is_count and metric.trials not in table:
        raise InputError(f"input: the table has {metric.events} but no {metric.trials}.")
    events = table.numbers(metric.events, whole=metric.is_count)
    is_blank = np.isnan(events)
    if metric.trials in table:
        trials = table.numbers(metric.trials, whole=True)
        limit_name = metric.trials
    else:
        trials = np.where(is_blank, 0.0, 1.0)
        limit_name = "1"
    # Both cells are blank for a user who is new, or was not judged. But events that alone are blank may not mean zero.
    table.require(~(is_blank & (trials > 0)), f"{metric.events} is blank; write 0 if that is meant")
    ratio = Ratio(np.nan_to_num(events), np.nan_to_num(trials))
    table.require(ratio.events <= ratio.trials + _ROUNDING, f"{metric.events} is more than {limit_name}")
    return ratio
