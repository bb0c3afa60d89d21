"""Find where a test starts to fail, with few trials when that is early."""

import sys
from bisect import bisect_left
from collections.abc import Callable


def first_failing(holds: Callable[[int], bool], limit: int = sys.maxsize) -> int:
    """The first of 1, 2, 3, ... for which `holds` is false, or `limit` if none below it is.

    Once false, `holds` must stay false. No trial is more than twice the answer, so costly trials stay small.
    """
    high = 1
    while high < limit and holds(high):
        high *= 2
    candidates = range(min(high, limit))
    return bisect_left(candidates, True, lo=high // 2 + 1, key=lambda number: not holds(number))
