"""The statistics of a live experiment on a ratio, such as failures over calls, with users as the unit.

Shapes: U users.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rwx_lightning.reports.estimates import Estimate
from rwx_lightning.reports.verdicts import verdict_on
from rwx_lightning.sessions.schema import Json

Column = NDArray[np.float64]  # [U]
Mask = NDArray[np.bool_]  # [U]

_ALPHA = 0.05
_MISMATCH_P_VALUE = 0.001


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
    users: int
    trials: float

    @property
    def is_inside(self) -> bool:
        """Whether some of its trials are events, and some are not."""
        return 0 < self.value < 1


def compare(ratio: Ratio, before: Ratio | None, treated: Mask, planned_users: int) -> Json:
    """A metric's entry in results.json. `before` is the same ratio in the period before the experiment."""
    no_history = Ratio(np.zeros(len(treated)), np.zeros(len(treated)))
    unadjusted = _adjusted_arms(ratio, no_history, treated)
    adjusted = _adjusted_arms(ratio, before or no_history, treated)
    # The past must not give a rate to an arm that has no event, nor take a rate below zero.
    uses_cuped = before is not None and all(arm.is_inside for arm in (*unadjusted, *adjusted))
    control, treatment = adjusted if uses_cuped else unadjusted

    trial_size = _trial_size(unadjusted)
    padded = _with_two_trials(control, trial_size), _with_two_trials(treatment, trial_size)
    multiplier = _sequential_multiplier(len(treated), planned_users)
    change = treatment.value - control.value
    low, high = _difference_interval(*padded, multiplier)
    difference = Estimate(value=change, interval=[min(low, change), max(high, change)])
    verdict = verdict_on(difference, changed=len(treated), lower_is_better=True)

    relative_change = relative_interval = log_error = None
    if control.value > 0:
        relative_change = treatment.value / control.value - 1
        if bounds := _relative_interval(*padded, multiplier):
            relative_interval = [min(bounds[0], relative_change), max(bounds[1], relative_change)]
    if control.value > 0 and treatment.value > 0:
        log_error = math.sqrt(control.variance / control.value**2 + treatment.variance / treatment.value**2)

    return {
        "control": control.value,
        "treatment": treatment.value,
        "difference": difference,
        "relative_change": relative_change,
        "interval": relative_interval,
        "verdict": verdict,
        "significant": verdict != "unclear",
        "log_standard_error": log_error,
        "cuped": uses_cuped,
        "unadjusted": {"control": unadjusted[0].value, "treatment": unadjusted[1].value},
    }


def _trial_size(arms: tuple[_Arm, _Arm]) -> float:
    """How many trials say as much as one independent one. If no spread tells that, it takes all of a user's."""
    measured = [max(1, arm.trials * arm.variance / (arm.value * (1 - arm.value))) for arm in arms if arm.is_inside]
    return max(measured or [arm.trials / arm.users for arm in arms])


def _with_two_trials(arm: _Arm, size: float) -> _Arm:
    """With two more trials, one of them an event, as Agresti and Caffo add. A rate of 0 then has a variance."""
    trials = arm.trials + 2 * size
    value = (arm.value * arm.trials + size) / trials
    squares = arm.variance * arm.trials**2 + size**2 * (value**2 + (1 - value) ** 2)
    return _Arm(value, squares / trials**2, arm.users, trials)


def _difference_interval(control: _Arm, treatment: _Arm, multiplier: float) -> tuple[float, float]:
    centre = treatment.value - control.value
    reach = multiplier * math.sqrt(control.variance + treatment.variance)
    return max(-1, centre - reach), min(1, centre + reach)


def _relative_interval(control: _Arm, treatment: _Arm, multiplier: float) -> tuple[float, float] | None:
    """Fieller's interval: each factor f for which `treatment - f * control` may be zero, less 1.

    So it holds 0 just when the interval of the difference does. It has no end while the control's rate may be zero.
    """
    # The ends are the roots of a * f^2 - 2 * b * f + c.
    a = control.value**2 - multiplier**2 * control.variance
    b = control.value * treatment.value
    c = treatment.value**2 - multiplier**2 * treatment.variance
    if a <= 0:
        return None
    root = math.sqrt(b**2 - a * c)
    return max(0, (b - root) / a) - 1, (b + root) / a - 1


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
    return _Arm(value, float(residuals.var(ddof=1) / len(residuals)), len(residuals), float(ratio.trials.sum()))


def _sequential_multiplier(users: int, planned_users: int) -> float:
    """In place of 1.96, for an interval that holds at every look: a normal-mixture confidence sequence.

    It is narrowest at `planned_users`, which must not depend on the data.
    """
    surprise = -2 * math.log(_ALPHA)
    weight = (surprise + math.log(surprise + 1)) * users / planned_users
    return math.sqrt((1 + 1 / weight) * (math.log(1 + weight) + surprise))
