"""Rates and their differences, with 95% intervals that allow for clusters.

The calls of one session tend to fail together, so they say less than as many independent calls would. Each observation
therefore names its cluster, and the variance is taken over clusters.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from scipy import special

from rwx_lightning.reports.estimates import Estimate

_UPPER_TAIL = 0.975  # Of a two-sided 95% interval.
_ROUNDING = 1e-20  # A variance below this is that of equal values.
_WON, _LOST = object(), object()  # The clusters of two made-up trials, which no data can name.


@dataclass(slots=True)
class _Cluster:
    """The sum of one cluster's observations, and their number."""

    total: float = 0
    count: float = 0


class Rate:
    """The mean of observations that come in clusters, such as failed calls over calls, by session."""

    def __init__(self, observations: Iterable[tuple[Hashable, float]] = ()) -> None:
        self._clusters: dict[Hashable, _Cluster] = defaultdict(_Cluster)
        for cluster, value in observations:
            self.add(cluster, value)

    def add(self, cluster: Hashable, value: float) -> None:
        sums = self._clusters[cluster]
        sums.total += value
        sums.count += 1

    @property
    def total(self) -> float:
        return sum(cluster.total for cluster in self._clusters.values())

    @property
    def count(self) -> float:
        return sum(cluster.count for cluster in self._clusters.values())

    @property
    def value(self) -> float | None:
        if not self._clusters:
            return None
        return self.total / self.count

    def as_share(self) -> Estimate:
        """For observations from 0 to 1. This is Wilson's interval, which holds near 0 and 1 too."""
        share = self.value
        if share is None:
            return Estimate(value=None, interval=None)
        trials = self.count / self._trial_size()
        pull = _t_quantile(len(self._clusters)) ** 2 / trials
        centre = share + pull / 2
        reach = math.sqrt(pull * (share * (1 - share) + pull / 4))
        low = (centre - reach) / (1 + pull)
        high = (centre + reach) / (1 + pull)
        return Estimate(value=share, interval=[max(0, low), min(1, high)])

    def as_mean(self) -> Estimate:
        """For observations of any size."""
        return _with_t_interval(self.value, self._influences().values())

    def minus(self, other: "Rate") -> Estimate:
        """The difference of two shares. Clusters that both have are paired.

        The interval is taken as if each side had won one more trial, so that it holds where few cases differ, or none.
        For independent pairs, that is Bonett and Price's adjustment.
        """
        if self.value is None or other.value is None:
            return Estimate(value=None, interval=None)
        padded = self._with_two_trials(self._trial_size(other), _WON, _LOST)
        other_padded = other._with_two_trials(other._trial_size(self), _LOST, _WON)
        clusters = min(len(padded._clusters), len(other_padded._clusters))
        centre = padded.total / padded.count - other_padded.total / other_padded.count
        reach = _t_quantile(clusters) * math.sqrt(_variance(padded._influences_minus(other_padded)))
        change = self.value - other.value
        low = min(change, centre - reach)
        high = max(change, centre + reach)
        return Estimate(value=change, interval=[max(-1, low), min(1, high)])

    def mean_minus(self, other: "Rate") -> Estimate:
        """The difference of two means of observations of any size. Clusters that both have are paired."""
        if self.value is None or other.value is None:
            return Estimate(value=None, interval=None)
        return _with_t_interval(self.value - other.value, self._influences_minus(other))

    def clusters_unlike(self, other: "Rate") -> int:
        """How many clusters have another total in the two."""
        return sum(sums != other._clusters.get(cluster) for cluster, sums in self._clusters.items())

    def _trial_size(self, *alike: "Rate") -> float:
        """How many observations say as much as one independent trial. If no spread tells that, it takes a cluster."""
        measured = []
        for share in (self, *alike):
            variance = _variance(share._influences().values())
            value = share.total / share.count
            if variance > _ROUNDING:
                measured.append(max(1, share.count * variance / (value * (1 - value))))
        return max(measured, default=self.count / len(self._clusters))

    def _with_two_trials(self, size: float, won: Hashable, lost: Hashable) -> "Rate":
        padded = Rate()
        padded._clusters.update(self._clusters)
        padded._clusters[won] = _Cluster(size, size)
        padded._clusters[lost] = _Cluster(0, size)
        return padded

    def _influences_minus(self, other: "Rate") -> list[float]:
        added = self._influences()
        subtracted = other._influences()
        return [added.get(cluster, 0) - subtracted.get(cluster, 0) for cluster in added | subtracted]

    def _influences(self) -> dict[Hashable, float]:
        """How far each cluster pulls the rate up or down. The influences add up to zero."""
        rate = self.value or 0
        count = self.count
        return {name: (cluster.total - rate * cluster.count) / count for name, cluster in self._clusters.items()}


def _degrees_of_freedom(clusters: int) -> int:
    return max(1, clusters - 1)


def _t_quantile(clusters: int) -> float:
    """How many standard errors the interval reaches to each side, by Student's t."""
    return float(special.stdtrit(_degrees_of_freedom(clusters), _UPPER_TAIL))


def _variance(influences: Collection[float]) -> float:
    squares = sum(influence * influence for influence in influences)
    return squares * len(influences) / _degrees_of_freedom(len(influences))


def _with_t_interval(value: float | None, influences: Collection[float]) -> Estimate:
    """Values that are all equal say nothing of their spread, so they get no interval."""
    if value is None or _variance(influences) < _ROUNDING:
        return Estimate(value=value, interval=None)
    reach = _t_quantile(len(influences)) * math.sqrt(_variance(influences))
    return Estimate(value=value, interval=[value - reach, value + reach])
