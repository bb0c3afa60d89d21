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
