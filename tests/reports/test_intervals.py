"""The intervals of clustered rates."""

import numpy as np
import pytest

from rwx_lightning.reports.intervals import Rate


def test_intervals_cover_clustered_rates():
    draw, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(400):
        rates = draw.beta(1, 4, 40)
        first, second = (Rate((n, x) for n, p in enumerate(rates * k) for x in draw.random(10) < p) for k in (1, 0.5))
        for side, (estimate, truth) in enumerate([(first.as_share(), 0.2), (second.minus(first), -0.1)]):
            covered[side] += estimate["interval"][0] <= truth <= estimate["interval"][1]
    assert covered / 400 == pytest.approx([0.95, 0.95], abs=0.03)


def paired(draw, cases, gains, losses):
    """A model and a baseline. Where neither wins, both succeed or both fail."""
    outcomes = draw.choice(4, cases, p=[gains, losses, *[(1 - gains - losses) / 2] * 2])
    return (Rate(enumerate(np.isin(outcomes, [winner, 2]).tolist())) for winner in (0, 1))


@pytest.mark.parametrize("cases", [2, 5, 10, 30, 100])
@pytest.mark.parametrize(("gains", "losses"), [(0.1, 0.02), (0.5, 0.1), (0.9, 0)])
def test_a_change_is_covered_when_few_cases_differ(cases, gains, losses):
    draw = np.random.default_rng(0)
    intervals = [Rate.minus(*paired(draw, cases, gains, losses))["interval"] for _ in range(300)]
    assert all(-1 <= low < high <= 1 for low, high in intervals)
    assert np.mean([low <= gains - losses <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize(("sessions", "other_sessions"), [(3, 3), (4, 60), (40, 40)])
def test_a_change_between_unpaired_logs_with_rare_failures_is_covered(sessions, other_sessions):
    draw = np.random.default_rng(0)

    def log(name, size, rate):
        failed = draw.random((size, 8)) < draw.beta(3 * rate, 3 * (1 - rate), (size, 1))
        return Rate(((name, row), call) for row, calls in enumerate(failed.tolist()) for call in calls)

    intervals = [log("a", sessions, 0.05).minus(log("b", other_sessions, 0.005))["interval"] for _ in range(300)]
    assert np.mean([low <= 0.045 <= high for low, high in intervals]) >= 0.93


def test_equal_values_never_give_an_interval_of_zero_width():
    thirds = Rate((cluster, value) for cluster in range(50) for value in (1, 0, 0))
    low, high = thirds.minus(thirds)["interval"]
    assert -0.1 < low < -0.01 < 0.01 < high < 0.1
    assert Rate(enumerate([0.1] * 3)).as_mean()["interval"] is None
    assert thirds.mean_minus(thirds) == {"value": 0, "interval": None}
