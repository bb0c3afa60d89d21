"""Compare the grades of the two conditions, for each measure and each kind of evidence."""

from collections import defaultdict
from typing import NamedTuple

from rwx_lightning.evaluation.regenerate.cases import UNFLAGGED, Case
from rwx_lightning.evaluation.regenerate.grading import Grades
from rwx_lightning.reports.intervals import Rate
from rwx_lightning.sessions.schema import Json

# A group of turns is one kind of evidence, or one of these.
ALL_FLAGGED = "all flagged"
ALL_TURNS = "all turns"

Samples = dict[str, list[Grades]]  # The grades of one case's replies, by condition.


class Measure(NamedTuple):
    """How one of the grades is summed up and shown."""

    title: str
    only_group: str | None = None  # The one group that its table shows. Without one, it shows all and has a chart.
    is_share: bool = True


MEASURES = {
    "avoided": Measure("Mistake avoided"),
    "right_action": Measure("Right action"),
    "cut_off": Measure("Cut off", only_group=ALL_TURNS),
    "mentions_hint": Measure("Mentions a hint", only_group=ALL_TURNS),
    "schema_error": Measure("Schema error", only_group=UNFLAGGED),
    "calls_a_tool": Measure("Calls a tool", only_group=UNFLAGGED),
    "characters": Measure("Characters in a reply", only_group=UNFLAGGED, is_share=False),
}


def compare(graded: dict[Case, Samples], conditions: list[str]) -> dict[str, Json]:
    """`by_evidence` of results.json: for each group and measure, both conditions' rates and the change."""
    rates: dict[tuple[str, str], dict[str, Rate]] = defaultdict(lambda: defaultdict(Rate))  # By group and measure.
    for case, samples in graded.items():
        for measure in MEASURES:
            means = _mean_grades(samples, measure)
            if len(means) < len(conditions):  # The comparison is paired, so both conditions must have a grade.
                continue
            for group in _groups_of(case, MEASURES[measure]):
                for condition, mean in means.items():
                    rates[group, measure][condition].add(case.session.id, mean)

    by_evidence: dict[str, Json] = defaultdict(dict)
    for (group, measure), by_condition in rates.items():
        by_evidence[group][measure] = _figures(by_condition, conditions, MEASURES[measure])
    return dict(by_evidence)


def _mean_grades(samples: Samples, measure: str) -> dict[str, float]:
    """One value for each condition that has the measure, so that a turn counts once, however often it was sampled."""
    means = {}
    for condition, replies in samples.items():
        if values := [grades[measure] for grades in replies if measure in grades]:
            means[condition] = sum(values) / len(values)
    return means


def _groups_of(case: Case, measure: Measure) -> list[str]:
    groups = []
    if case.kind != UNFLAGGED:
        groups.append(ALL_FLAGGED)
    groups.append(case.kind)
    if measure.only_group == ALL_TURNS:
        groups.append(ALL_TURNS)
    return groups


def _figures(rates: dict[str, Rate], conditions: list[str], measure: Measure) -> Json:
    first, second = conditions
    figures: Json = {"turns": rates[first].count}
    if measure.is_share:
        figures |= {condition: rates[condition].as_share() for condition in conditions}
        figures["change"] = rates[second].minus(rates[first])
    else:
        figures |= {condition: rates[condition].as_mean() for condition in conditions}
        figures["change"] = rates[second].mean_minus(rates[first])
    figures["changed_sessions"] = rates[second].clusters_unlike(rates[first])
    return figures
