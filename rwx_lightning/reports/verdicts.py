"""Whether a model is better than a baseline, and the words that say so."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rwx_lightning.reports.estimates import Estimate

Verdict = Literal["better", "worse", "unclear"]
Overall = Literal["better", "worse", "unclear", "mixed"]  # Of several measures.

# If fewer change, even all of them going one way has a chance above 5%, whatever the interval's formula gives.
_MIN_CHANGED = 6
_NARROW = 0.05  # A change whose interval is narrower than this is shown with a second decimal.
_ANY_CHANGE = [-1, 1]

_STANDINGS = {
    "better": "is better than {baseline}",
    "worse": "is worse than {baseline}",
    "unclear": "is not shown to be better or worse than {baseline}",
    "mixed": "is better than {baseline} in one way and worse in another",
}


class Conclusion(NamedTuple):
    """What every report opens with."""

    answer: str
    next_step: str
    is_warning: bool = False  # Whether it says that the figures below it cannot be trusted.


def verdict_on(change: Estimate, changed: int, lower_is_better: bool = False) -> Verdict:
    """`change` is the model's share minus the baseline's. `changed` counts the independent cases behind it."""
    if change["interval"] is None or changed < _MIN_CHANGED:
        return "unclear"
    low, high = change["interval"]
    if low <= 0 <= high:
        return "unclear"
    has_fallen = high < 0
    return "better" if has_fallen == lower_is_better else "worse"


def in_points(change: Estimate, interval_name: str = "95% interval ") -> str:
    """For example, `+12.5 points (95% interval +3.1 to +21.9)`."""
    value = change["value"]
    if value is None:
        return "-"
    form = f"+.{_decimals(change)}f"
    points = f"{100 * value:{form}} points"
    if change["interval"] is None or change["interval"] == _ANY_CHANGE:
        return f"{points} (too little data for an interval)"
    low, high = change["interval"]
    return f"{points} ({interval_name}{100 * low:{form}} to {100 * high:{form}})"


def _decimals(change: Estimate) -> int:
    low, high = change["interval"] or _ANY_CHANGE
    return 2 if high - low < _NARROW else 1


def points_cell(change: Estimate) -> str:
    """For a table, whose notes say what its intervals are."""
    return in_points(change, interval_name="")


class Difference(NamedTuple):
    """How a model differs from its baseline in one share."""

    measure: str
    score: float
    baseline_score: float
    change: Estimate
    verdict: Verdict

    def __str__(self) -> str:
        form = f".{_decimals(self.change)}%"
        scores = f"{self.score:{form}} against {self.baseline_score:{form}}"
        return f"{self.measure} is {scores}, a change of {in_points(self.change)}"


def overall(differences: Sequence[Difference]) -> Overall:
    verdicts = {difference.verdict for difference in differences} - {"unclear"}
    if len(verdicts) > 1:
        return "mixed"
    return next(iter(verdicts), "unclear")


def sentence(model: str, baseline: str, differences: Sequence[Difference]) -> str:
    """Which is better, by how much, and how sure that is. A measure that decides nothing gets a sentence after it."""
    clear = [f"its {difference}" for difference in differences if difference.verdict != "unclear"]
    unclear = [f"{difference}, which may be chance" for difference in differences if difference.verdict == "unclear"]
    standing = _STANDINGS[overall(differences)].format(baseline=baseline)
    reasons = "; ".join(clear) or f"its {unclear.pop(0)}"
    return ". Its ".join([f"{model} {standing}: {reasons}", *unclear]) + "."
