"""A measured value with its interval, as results.json holds it and as a table shows it."""

from typing import TypedDict


class Estimate(TypedDict):
    """A value and its 95% interval. Either is None where the data is too scarce to give it."""

    value: float | None
    interval: list[float] | None  # The low end and the high end.


def shown(estimate: Estimate, form: str = ".1%", interval_name: str = "") -> str:
    """For example, `12.0% (9.1% to 15.7%)`."""
    if estimate["value"] is None:
        return "-"
    value = format(estimate["value"], form)
    if not estimate["interval"]:
        return value
    low, high = estimate["interval"]
    return f"{value} ({interval_name}{low:{form}} to {high:{form}})"


def in_words(estimate: Estimate, form: str = ".1%") -> str:
    """For a sentence: `12.0% (95% interval 9.1% to 15.7%)`."""
    return shown(estimate, form, "95% interval ")
