"""What an objective declares: its data, its module, its metrics and panels, and what is said of a run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rwx_lightning.command_line import CommandLine
from rwx_lightning.settings.training import TrainSettings

if TYPE_CHECKING:
    from torch import nn

    from rwx_lightning.learning.module import TreeModule


class Panel(NamedTuple):
    """A chart of metrics over the steps. The W&B workspace and the HTML page both draw it."""

    title: str
    metrics: tuple[str, ...]


Sections = Mapping[str, Sequence[Panel]]  # By heading.

THROUGHPUT = [
    Panel("Tokens a second", ("perf/tokens_per_second",)),
    Panel("Share of computation saved", ("perf/computation_saved",)),
    Panel("Peak memory (GB)", ("perf/peak_memory_gb",)),
]


class Figures(NamedTuple):
    """Which of an objective's metrics are shown, and where. Their names lack `train/` or `val/`, except in panels."""

    sections: Sections
    summary: Mapping[str, str]  # The label of each metric in a run's summary and card.
    counted: str  # The metric that says how many things the summary was measured on.
    swept: str  # The key under `loss` that users sweep.
    compared: Mapping[str, str]  # The label of each metric that a sweep is compared by. None may have `swept` in it.


class CardText(NamedTuple):
    """An objective's part of a model card."""

    description: str
    settings: Mapping[str, object]  # By label.


class Objective(ABC):
    """All that the commands know of an objective."""

    reads_pairs: bool  # Whether its data is preference pairs, or else sessions.
    figures: Figures

    @abstractmethod
    def build_module(self, settings: TrainSettings, model: "nn.Module", **optimizer: Any) -> "TreeModule[Any]":
        """`optimizer` is the module's arguments `lr`, `optimizer` and `scheduler`."""

    @abstractmethod
    def token_counts(self, ce_tokens: int, kl_tokens: int) -> dict[str, int]:
        """The training data's targets, under the labels that the card shows."""

    @abstractmethod
    def describe_tokens(self, ce_tokens: int, kl_tokens: int) -> str:
        """The same as a phrase for the terminal."""

    @abstractmethod
    def card_text(self, config: dict[str, Any], counts: dict[str, int]) -> CardText:
        """From a checkpoint's settings and `token_counts`. An earlier version's settings may lack keys."""

    @abstractmethod
    def next_step(self, settings: TrainSettings, command_line: CommandLine, has_corrections: bool) -> str:
        """The last line of a run: what to do now, with its command."""

    def caveats(self, settings: TrainSettings, has_corrections: bool) -> list[str]:
        """What the user must know to read the run's summary rightly."""
        return []
