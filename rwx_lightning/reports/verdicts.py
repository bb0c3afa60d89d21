"""Whether a model is better than a baseline, and the sentence that says so."""

from typing import Literal

from rwx_lightning.reports.estimates import Estimate

Verdict = Literal["better", "worse", "unclear"]

# If fewer change, even all of them going one way has a chance above 5%, whatever the interval's formula gives.
_MIN_CHANGED = 6


def verdict_on(change: Estimate, changed: int) -> Verdict:
    """`change` is the model's share minus the baseline's. `changed` counts the independent cases behind it."""
    if change["interval"] is None or changed < _MIN_CHANGED:
        return "unclear"
    low, high = change["interval"]
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "unclear"


def in_points(change: Estimate) -> str:
    """For example, `+12.5 points (95% interval +3.1 to +21.9)`."""
    if change["value"] is None:
        return "-"
    points = f"{100 * change['value']:+.1f} points"
    if change["interval"] is None or change["interval"][0] == change["interval"][1]:
        return points
    low, high = change["interval"]
    return f"{points} (95% interval {100 * low:+.1f} to {100 * high:+.1f})"


def sentence(verdict: Verdict, model: str, baseline: str, measure: str, change: Estimate) -> str:
    difference = f"its {measure} differs by {in_points(change)}"
    if verdict == "unclear":
        return f"{model} is not shown to be better or worse than {baseline}: {difference}, which may be chance."
    return f"{model} is {verdict} than {baseline}: {difference}."
