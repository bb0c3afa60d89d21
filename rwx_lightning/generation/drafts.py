"""A text that a model is writing, and the choice of its next token.

Shapes: P drafts, V vocabulary.
"""

import random
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.tokenizing.encoder import Tokens


@dataclass(eq=False)
class Draft:
    """A prompt, and what the model has written after it."""

    prompt: Tokens
    stops: Collection[int]  # The tokens that end the draft.
    limit: int  # The most tokens that may be written.
    temperature: float = 0
    # Each draft has its own random numbers, so that what it says does not depend on which others are being written.
    draw: random.Random = field(default_factory=random.Random)
    written: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.prompt) + len(self.written)

    @property
    def tokens(self) -> Tokens:
        return np.concatenate([self.prompt, np.array(self.written, np.int32)])

    @property
    def has_stopped(self) -> bool:
        return bool(self.written) and self.written[-1] in self.stops

    @property
    def is_finished(self) -> bool:
        return self.has_stopped or len(self.written) >= self.limit


def next_tokens(logits: Tensor, drafts: list[Draft]) -> list[int]:
    """One token for each row of [P, V]. It is the model's own distribution, whatever its checkpoint recommends."""
    tokens = logits.argmax(-1)  # [P]
    rows = [row for row, draft in enumerate(drafts) if draft.temperature]
    if rows:
        temperatures = logits.new_tensor([[drafts[row].temperature] for row in rows])  # [P, 1]
        quantiles = logits.new_tensor([[1 - drafts[row].draw.random()] for row in rows])  # [P, 1] Above 0, up to 1.
        cumulative = (logits[rows] / temperatures).softmax(-1).cumsum(-1)  # [P, V]
        tokens[rows] = torch.searchsorted(cumulative, quantiles * cumulative[:, -1:])[:, 0]
    chosen: list[int] = tokens.tolist()
    return chosen
