"""Which of the stored turns a run's loss learns from, and what the preview calls them."""

from typing import NamedTuple, Self

from rwx_lightning.objectives import objective_named
from rwx_lightning.routing.turns import Treatment
from rwx_lightning.settings.training import TrainSettings
from rwx_lightning.tokenizing.paths import Turn

CHOSEN = "chosen"
REJECTED = "rejected"

# Each label of targets, as it completes "3 turns are ...".
PARTICIPLES = {Treatment.IMITATE: "imitated", Treatment.CORRECT: "corrected", CHOSEN: "chosen", REJECTED: "rejected"}


class Recipe(NamedTuple):
    """The store holds the turns of both terms, even under a loss that has only one, such as `+experiment=rft`."""

    reads_pairs: bool
    imitates: bool  # Whether turns with no teacher carry a loss, as both sides of a pair do.
    corrects: bool

    @classmethod
    def of(cls, settings: TrainSettings) -> Self:
        loss = settings.loss
        if objective_named(loss.objective).reads_pairs:
            return cls(reads_pairs=True, imitates=True, corrects=False)
        return cls(reads_pairs=False, imitates=loss.imitate, corrects=loss.kl_weight > 0)

    @property
    def labels(self) -> list[str]:
        """Those that the targets of this run can have."""
        if self.reads_pairs:
            return [CHOSEN, REJECTED]
        terms = {Treatment.IMITATE: self.imitates, Treatment.CORRECT: self.corrects}
        return [label for label, is_on in terms.items() if is_on]

    @property
    def what_is_off(self) -> str:
        """Why a stored turn carries no loss."""
        if self.imitates:
            return "loss.lambda is 0, so its mistakes are not corrected"
        return "loss.imitate is off, and it has no mistake to correct"

    def label(self, turn: Turn) -> str:
        if self.reads_pairs:
            return REJECTED if turn.is_rejected else CHOSEN
        return Treatment.CORRECT if turn.teacher else Treatment.IMITATE

    def trains(self, turn: Turn) -> bool:
        return self.corrects if turn.teacher else self.imitates
