"""Which replies to ask for."""

from collections.abc import Iterator
from typing import NamedTuple

from rwx_lightning.evaluation.regenerate.cases import FEEDBACK, UNFLAGGED, Case
from rwx_lightning.settings.evaluation import EvaluateSettings, RegenerateSettings


class Condition(NamedTuple):
    """One side of the comparison."""

    name: str
    model: str
    with_hint: bool


class Request(NamedTuple):
    """One reply to be written."""

    case: Case
    condition: Condition
    sample: int  # Its number among the replies to this case under this condition.
    temperature: float


def conditions_of(settings: EvaluateSettings) -> list[Condition]:
    """The two sides. Changes are reported from the first to the second."""
    model = settings.model.name or ""
    if baseline := settings.regenerate.baseline:
        return [Condition("baseline", baseline, with_hint=False), Condition("model", model, with_hint=False)]
    return [Condition("without hint", model, with_hint=False), Condition("with hint", model, with_hint=True)]


def requests_for(cases: list[Case], condition: Condition, settings: RegenerateSettings) -> Iterator[Request]:
    """A tool error is sampled several times. Any other turn is written once, greedily."""
    for case in cases:
        if case.kind.startswith((FEEDBACK, UNFLAGGED)):
            yield Request(case, condition, sample=0, temperature=0.0)
        else:
            for sample in range(settings.samples):
                yield Request(case, condition, sample, settings.temperature)
