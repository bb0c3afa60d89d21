"""Rates and their differences, with 95% intervals that allow for clusters: calls of one session err together."""

import math
from collections.abc import Hashable, Iterable

from scipy import special

from rwx_lightning.sessions.schema import Json


class Rate:
    """A ratio of two sums, each kept by cluster."""

    def __init__(self, observations: Iterable[tuple[Hashable, float]] = ()) -> None:
        self._clusters: dict[Hashable, list[float]] = {}
        for cluster, value in observations:
            self.add(cluster, value)

    def add(self, cluster: Hashable, value: float, count: float = 1) -> None:
        sums = self._clusters.setdefault(cluster, [0, 0])
        sums[0] += value
        sums[1] += count

    @property
    def total(self) -> float:
        return sum(total for total, _ in self._clusters.values())

    @property
    def count(self) -> float:
        return sum(count for _, count in self._clusters.values())

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None

    def _influences(self) -> dict[Hashable, float]:
        value, whole = self.value or 0, self.count
        return {cluster: (total - value * count) / whole for cluster, (total, count) in self._clusters.items()}

    def as_share(self) -> Json:
        """Wilson's interval, on as many independent trials as the clusters are worth. It holds near 0 and 1 too."""
        if (share := self.value) is None:
            return {"value": None, "interval": None}
        variance, quantile = _variance(list(self._influences().values()))
        trials = min(self.count, share * (1 - share) / variance) if variance else len(self._clusters)
        pull = quantile**2 / trials
        reach = math.sqrt(pull * (share * (1 - share) + pull / 4))
        return {
            "value": share,
            "interval": [max(0, (share + pull / 2 + side * reach) / (1 + pull)) for side in (-1, 1)],
        }

    def as_mean(self) -> Json:
        return _estimate(self.value, list(self._influences().values()))

    def minus(self, other: "Rate") -> Json:
        """Clusters that both have are paired."""
        if self.value is None or other.value is None:
            return {"value": None, "interval": None}
        ours, theirs = self._influences(), other._influences()
        return _estimate(self.value - other.value, [ours.get(key, 0) - theirs.get(key, 0) for key in ours | theirs])


def _variance(influences: list[float]) -> tuple[float, float]:
    """With the quantile of Student's t for so many clusters."""
    freedom = max(1, len(influences) - 1)
    return sum(x * x for x in influences) * len(influences) / freedom, float(special.stdtrit(freedom, 0.975))


def _estimate(value: float | None, influences: list[float]) -> Json:
    if value is None or len(influences) < 2:
        return {"value": value, "interval": None}
    variance, quantile = _variance(influences)
    return {"value": value, "interval": [value + side * quantile * math.sqrt(variance) for side in (-1, 1)]}


def shown(estimate: Json, form: str = ".1%") -> str:
    if estimate["value"] is None:
        return "-"
    interval = estimate["interval"]
    return f"{estimate['value']:{form}}" + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")
