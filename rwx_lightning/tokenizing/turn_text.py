"""A rendered turn, before it is tokenized."""

from typing import NamedTuple


class TurnText(NamedTuple):
    """A turn in three parts, which the model reads one after the other."""

    context: str  # The earlier messages and the generation prompt.
    opening: str  # After the prompt but not a target: an empty think block, or reasoning that is not trained.
    target: str
