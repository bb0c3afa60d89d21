"""The doubling search agrees with a search one by one, and keeps its trials small."""

import pytest

from rwx_lightning.doubling import first_failing


@pytest.mark.parametrize("limit", [1, 2, 3, 8, 21, 1000])
def test_it_finds_the_first_failure_below_the_limit(limit):
    for first_failure in range(1, 70):
        trials = []

        def holds(number, trials=trials, first_failure=first_failure):
            trials.append(number)
            return number < first_failure

        answer = first_failing(holds, limit)
        assert answer == min(first_failure, limit)
        assert all(trial < limit and trial <= 2 * answer for trial in trials)
