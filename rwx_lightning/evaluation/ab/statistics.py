"""The statistics of a live experiment on a ratio, such as failures over calls, with users as the unit.

Shapes: U users.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rwx_lightning.sessions.schema import Json

Column = NDArray[np.float64]  # [U]
Mask = NDArray[np.bool_]  # [U]

_ALPHA = 0.05
_MISMATCH_P_VALUE = 0.001
_MAX_LOG_REACH = 50  # An interval's half-width on the log scale is capped, so that `exp` cannot overflow.


class Ratio(NamedTuple):
    """Each user's events, such as failures, and trials, such as calls."""

    events: Column
    trials: Column

    def of(self, users: Mask) -> "Ratio":
        return Ratio(self.events[users], self.trials[users])

    @property
    def value(self) -> float:
        """All the events over all the trials."""
        if not self.trials.any():
            return 0.0
        return float(self.events.sum() / self.trials.sum())

    def pulls(self) -> Column:
        """How far each user pulls `value` up or down. By the delta method, their mean varies as `value` does."""
        if not self.trials.any():
            return np.zeros(len(self.trials))
        return (self.events - self.value * self.trials) / self.trials.mean()


class _Arm(NamedTuple):
    """One arm's estimate of the ratio."""

    value: float
    variance: float


def compare(ratio: Ratio, before: Ratio | None, treated: Mask, planned_users: int) -> Json:
    """A metric's entry in results.json. `before` is the same ratio in the period before the experiment."""
    no_history = Ratio(np.zeros(len(treated)), np.zeros(len(treated)))
    control, treatment = _adjusted_arms(ratio, before or no_history, treated)

    change = None
    if control.value > 0:
        change = treatment.value / control.value - 1

    # The interval is taken on the logarithm of treatment over control, so there is none if an arm has no event.
    log_error = None
    interval = None
    is_significant = False
    if control.value > 0 and treatment.value > 0:
        log_error = math.sqrt(control.variance / control.value**2 + treatment.variance / treatment.value**2)
        reach = min(_MAX_LOG_REACH, log_error * _sequential_multiplier(len(treated), planned_users))
        factor = treatment.value / control.value
        low = factor * math.exp(-reach) - 1
        high = factor * math.exp(reach) - 1
        interval = [low, high]
        is_significant = not low <= 0 <= high

    return {
        "control": control.value,
        "treatment": treatment.value,
        "relative_change": change,
        "interval": interval,
        "significant": is_significant,
        "log_standard_error": log_error,
        "cuped": before is not None,
        "unadjusted": {"control": ratio.of(~treated).value, "treatment": ratio.of(treated).value},
    }


def sample_ratio(treated: Mask, planned_share: float) -> Json:
    """The sizes of the arms, and a chi-squared test of whether they depart from the planned split."""
    in_treatment = int(treated.sum())
    expected = planned_share * len(treated)
    chi_squared = (in_treatment - expected) ** 2 / (expected * (1 - planned_share))
    p_value = float(special.chdtrc(1, chi_squared))
    return {
        "control": len(treated) - in_treatment,
        "treatment": in_treatment,
        "p_value": p_value,
        "mismatch": p_value < _MISMATCH_P_VALUE,
    }


def _adjusted_arms(ratio: Ratio, before: Ratio, treated: Mask) -> tuple[_Arm, _Arm]:
    """The control and the treatment, each less what the period before predicts of it. This is CUPED."""
    pulls_before = before.pulls()
    slope = 0.0  # Of a regression of the users' pulls on their earlier ones, over both arms.
    if pulls_before.any():
        slope = float(ratio.pulls() @ pulls_before / (pulls_before @ pulls_before))
    control = _adjusted(ratio.of(~treated), before.of(~treated), slope, before.value)
    treatment = _adjusted(ratio.of(treated), before.of(treated), slope, before.value)
    return control, treatment


def _adjusted(ratio: Ratio, before: Ratio, slope: float, overall_before: float) -> _Arm:
    if not before.trials.any():  # All of this arm's users are new.
        slope = 0.0
    value = ratio.value - slope * (before.value - overall_before)
    residuals = ratio.pulls() - slope * before.pulls()
    return _Arm(value, float(residuals.var(ddof=1) / len(residuals)))


def _sequential_multiplier(users: int, planned_users: int) -> float:
    """In place of 1.96, for an interval that holds at every look: a normal-mixture confidence sequence.

    It is narrowest at `planned_users`, which must not depend on the data.
    """
    surprise = -2 * math.log(_ALPHA)
    weight = (surprise + math.log(surprise + 1)) * users / planned_users
    return math.sqrt((1 + 1 / weight) * (math.log(1 + weight) + surprise))
