"""The one sampler, which serves rollouts, regenerated turns and the check of hints, on any strategy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from rwx_lightning.generation.drafts import Draft, next_tokens
from rwx_lightning.generation.readers import CachedReader, PaddedReader
from rwx_lightning.models.backbone import Backbone

# Runs a function while the weights of the model's head are whole. Under FSDP they are otherwise spread over the ranks.
Gathered = Callable[[Callable[[], Any]], Any]


class Sampler:
    """Writes drafts a token at a time, keeping the keys and values of about `max_tokens` tokens.

    Drafts may come and go between steps. The model must be in evaluation mode, and its weights must not change.
    """

    def __init__(self, backbone: Backbone, max_tokens: int) -> None:
        self._backbone = backbone
        reader = CachedReader if backbone.shares_keys else PaddedReader
        self._reader = reader(backbone, max_tokens)

    @torch.no_grad()
    def step(self, drafts: list[Draft]) -> None:
        """Make one pass over these unfinished drafts. If not all of them fit, the later ones wait."""
        if not drafts:  # Under FSDP, this rank has finished and only keeps step with the others.
            self._backbone.run([])
            return
        read = self._reader.read(drafts)
        tokens = next_tokens(self._backbone.head(read.hidden), read.drafts)
        for draft, token in zip(read.drafts, tokens, strict=True):
            draft.written.append(token)


def write(
    backbone: Backbone, drafts: Sequence[Draft], max_tokens: int, gathered: Gathered = lambda work: work()
) -> None:
    """Continue each draft to a stop token or to its limit. Under FSDP every rank calls this, with drafts of its own."""
    most_needed = sum(len(draft.prompt) + draft.limit for draft in drafts)
    sampler = Sampler(backbone, min(max_tokens, most_needed))
    # Sorting puts each prompt beside the one with which it shares the longest start.
    writing = sorted(drafts, key=lambda draft: draft.prompt.tobytes())
    was_training = backbone.model.training
    backbone.model.eval()  # In training, activation checkpointing turns the model's cache off.
    try:
        while backbone.mesh.passes_in_step(bool(writing)):
            gathered(partial(sampler.step, writing))
            writing = [draft for draft in writing if not draft.is_finished]
    finally:
        backbone.model.train(was_training)
