"""The two ways to read drafts: through a shared cache if the model takes trees, and else as a padded batch.

A reader is given every unfinished draft, the most urgent first. It makes one pass over as many as fit its budget.

Shapes: P drafts, L tokens of the longest, E hidden size.
"""

from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rwx_lightning.batching.plan import Indices
from rwx_lightning.generation.cached_pass import CachedPass, Feed
from rwx_lightning.generation.drafts import Draft
from rwx_lightning.generation.prefix_cache import PrefixCache
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.tree_pass import KeysAndValues

_MAX_DRAFTS = 256  # In one pass. Each has a row of logits.
_MAX_FED_TOKENS = 2048  # In one pass. A longer prompt is read in several.


class Read(NamedTuple):
    """The drafts that a pass read to their end, and the hidden state that predicts the next token of each."""

    drafts: list[Draft]
    hidden: Tensor  # [P, E]


class CachedReader:
    """Computes the keys and values of a shared start once, and keeps them for later drafts while there is room."""

    def __init__(self, backbone: Backbone, max_tokens: int) -> None:
        self._backbone = backbone
        self._begin_cache(max_tokens)

    def _begin_cache(self, capacity: int) -> None:
        self._cache = PrefixCache(capacity)
        self._states = KeysAndValues()
        self._paths: dict[Draft, Indices] = {}  # In the previous pass.

    def read(self, drafts: list[Draft]) -> Read:
        feeds = self._feeds(drafts)
        self._paths = {draft: feed.path for draft, feed in feeds.items()}
        one_pass = CachedPass(self._backbone.decoder, list(feeds.values()), self._cache.depths, self._states)
        hidden = self._backbone.run([one_pass.run])
        is_read_whole = [len(feed.path) == len(draft) for draft, feed in feeds.items()]
        return Read(
            [draft for draft, is_whole in zip(feeds, is_read_whole, strict=True) if is_whole], hidden[is_read_whole]
        )

    def _feeds(self, drafts: list[Draft]) -> dict[Draft, Feed]:
        """A draft that no longer fits waits, and reads again whatever the cache has given up by then."""
        first = drafts[0]
        if len(first) > self._cache.capacity:  # A draft that is too long for the budget is written on its own.
            self._begin_cache(len(first.prompt) + first.limit)
        self._cache.begin_pass()
        feeds = {}
        room = _MAX_FED_TOKENS
        for draft in drafts[:_MAX_DRAFTS]:
            tokens = draft.tokens
            start = self._paths.get(draft)
            if start is not None and not self._cache.is_intact(start):
                start = None
            kept = self._cache.find(tokens, start)
            if not (room and self._cache.has_room(kept, len(tokens) - len(kept))):
                break
            path = self._cache.extend(kept, tokens[len(kept) : len(kept) + room])
            # Only a token that is fed gives a hidden state, so the last is fed even if it is kept.
            first_fed = min(len(kept), len(path) - 1)
            feeds[draft] = Feed(path, tokens[first_fed : len(path)])
            room -= len(path) - first_fed
        return feeds


class PaddedReader:
    """Reads a batch with the model's own attention and cache, as `generate` does, and then takes the next batch."""

    def __init__(self, backbone: Backbone, max_tokens: int) -> None:
        self._backbone = backbone.on_rows()
        self._max_tokens = max_tokens
        self._batch: list[Draft] = []
        self._cache: Any = None
        self._is_token = torch.empty(0)  # [P, L] False for padding.
        # The supported versions of Transformers differ in what they call this argument.
        parameters = signature(backbone.decoder.forward).parameters
        self._cache_keyword = "cache" if "cache" in parameters else "past_key_values"

    def read(self, drafts: list[Draft]) -> Read:
        if all(draft.is_finished for draft in self._batch):
            input_ids = self._begin_batch(drafts)
        else:  # A finished draft stays in the batch, as padding.
            input_ids = torch.tensor([draft.written[-1:] for draft in self._batch])
            is_token = torch.tensor([[not draft.is_finished] for draft in self._batch])
            self._is_token = torch.cat([self._is_token, is_token], 1)
        hidden = self._backbone.run([partial(self._pass, input_ids)])
        is_open = [not draft.is_finished for draft in self._batch]
        return Read([draft for draft in self._batch if not draft.is_finished], hidden[is_open])

    def _begin_batch(self, drafts: list[Draft]) -> Tensor:
        """The prompts of as many drafts as fit the budget even at their limits: [P, L]."""
        self._batch = []
        self._cache = None
        width = 0
        for draft in drafts[:_MAX_DRAFTS]:
            width = max(width, len(draft.prompt) + draft.limit)
            if self._batch and width * (len(self._batch) + 1) > self._max_tokens:
                break
            self._batch.append(draft)
        prompts = [torch.as_tensor(draft.prompt, dtype=torch.long) for draft in self._batch]
        padded = torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True, padding_value=-1, padding_side="left")
        self._is_token = padded >= 0
        return padded.clamp(min=0)

    def _pass(self, input_ids: Tensor) -> Tensor:
        decoder = self._backbone.decoder
        mask = self._is_token.to(decoder.device, torch.long)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        output = decoder(
            input_ids=input_ids.to(decoder.device),
            attention_mask=mask,
            position_ids=positions[:, -input_ids.shape[1] :],
            use_cache=True,
            **{self._cache_keyword: self._cache},
        )
        self._cache = output.get("past_key_values", output.get("cache"))
        hidden: Tensor = output.last_hidden_state[:, -1]
        return hidden
