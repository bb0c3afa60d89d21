"""Continue prompts greedily with the model under training, on any strategy.

Shapes: P prompts that are being continued, E hidden size.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices
from rwx_lightning.batching.tree import build_tree
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.tree_pass import KeysAndValues
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.paths import Span, shared_length

# Runs a function while the weights of the model's head are whole. Under FSDP they are otherwise spread over the ranks.
Gathered = Callable[[Callable[[], Any]], Any]

_NOT_KEPT = -1  # In place of a token's position in the previous tree.


@dataclass(eq=False)
class Draft:
    """A prompt, and what the model has written after it."""

    prompt: Tokens
    stops: Collection[int]  # The tokens that end the draft.
    limit: int  # The most tokens that may be written.
    written: list[int] = field(default_factory=list)

    @property
    def tokens(self) -> Tokens:
        return np.concatenate([self.prompt, np.array(self.written, np.int32)])

    @property
    def has_stopped(self) -> bool:
        return bool(self.written) and self.written[-1] in self.stops

    @property
    def is_finished(self) -> bool:
        return self.has_stopped or len(self.written) >= self.limit


class _TreeReader:
    """Reads drafts as one prefix tree. Each pass borrows the keys and values of the one before."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._places: dict[Draft, Indices] = {}  # Of each draft's tokens, in the latest tree.
        self._states = KeysAndValues()

    def read(self, drafts: list[Draft]) -> Tensor:
        """The hidden state that predicts each draft's next token: [P, E]."""
        paths = [draft.tokens for draft in drafts]
        tree = build_tree([Span(path, len(path), len(path) + 1) for path in paths])

        # Find each token in the previous tree. A draft's newest token was not there.
        previous_places = np.full(len(tree), _NOT_KEPT)
        if self._places:
            for draft, places in zip(drafts, tree.places, strict=True):
                previous_places[places[:-1]] = self._places[draft]
        previous_places[tree.reads] = _NOT_KEPT  # Only a token that is fed gives a hidden state.
        fed = previous_places == _NOT_KEPT

        kept = torch.as_tensor(previous_places[~fed], device=self._backbone.decoder.device)
        borrowed = KeysAndValues()
        for layer in list(self._states):  # Popping frees each layer's old states before the next are copied.
            borrowed[layer] = [states.index_select(2, kept) for states in self._states.pop(layer)]
        self._places = dict(zip(drafts, tree.places, strict=True))
        return self._backbone.states(tree, fed=fed, borrowed=borrowed, lend=np.arange(len(tree)), lent=self._states)


class _RowReader:
    """Reads drafts one by one, each with the model's own cache."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._caches: dict[Draft, Any] = {}
        # The supported versions of Transformers differ in what they call this argument.
        parameters = signature(backbone.decoder.forward).parameters
        self._cache_keyword = "cache" if "cache" in parameters else "past_key_values"

    def read(self, drafts: list[Draft]) -> Tensor:
        return self._backbone.run([partial(self._read_one, draft) for draft in drafts])

    def _read_one(self, draft: Draft) -> Tensor:
        decoder = self._backbone.decoder
        cache = self._caches.get(draft)
        unread = draft.tokens if cache is None else draft.tokens[-1:]
        input_ids = torch.as_tensor(unread, dtype=torch.long, device=decoder.device)
        output = decoder(input_ids=input_ids[None], use_cache=True, **{self._cache_keyword: cache})
        self._caches[draft] = output.get("past_key_values", output.get("cache"))
        hidden: Tensor = output.last_hidden_state[0, -1:]
        return hidden


def _new_reader(backbone: Backbone) -> _TreeReader | _RowReader:
    if backbone.takes_trees:
        return _TreeReader(backbone)
    return _RowReader(backbone)


def _groups(drafts: Sequence[Draft], max_tokens: int, shares_prefixes: bool) -> deque[list[Draft]]:
    """Groups of drafts that fit `max_tokens` even at their limits. A draft that is too long for that is on its own."""
    groups: deque[list[Draft]] = deque()
    used = 0
    # Sorting puts each prompt beside the one with which it shares the longest start.
    for draft in sorted(drafts, key=lambda draft: draft.prompt.tobytes()):
        size = len(draft.prompt) + draft.limit
        used += size
        if groups and shares_prefixes:
            previous = groups[-1][-1]
            used -= shared_length(previous.prompt, draft.prompt)
        if not groups or used > max_tokens:
            groups.append([])
            used = size
        groups[-1].append(draft)
    return groups


def _next_tokens(backbone: Backbone, reader: _TreeReader | _RowReader, drafts: list[Draft]) -> list[int]:
    if not drafts:  # This rank has finished, and only keeps step with the others.
        backbone.run([])
        return []
    logits = backbone.head(reader.read(drafts))
    tokens: list[int] = logits.argmax(-1).tolist()
    return tokens


@torch.no_grad()
def write(backbone: Backbone, drafts: Sequence[Draft], max_tokens: int, gathered: Gathered) -> None:
    """Continue each draft to a stop token or to its limit. Under FSDP every rank calls this, with drafts of its own."""
    waiting = _groups(drafts, max_tokens, backbone.takes_trees)
    writing: list[Draft] = []
    was_training = backbone.model.training
    backbone.model.eval()  # In training, activation checkpointing turns the model's cache off.
    try:
        while backbone.mesh.passes_in_step(bool(waiting or writing)):
            if not writing:
                reader = _new_reader(backbone)
                if waiting:
                    writing = waiting.popleft()
            tokens = gathered(partial(_next_tokens, backbone, reader, writing))
            for draft, token in zip(writing, tokens, strict=True):
                draft.written.append(token)
            writing = [draft for draft in writing if not draft.is_finished]
    finally:
        backbone.model.train(was_training)
