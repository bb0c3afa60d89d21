"""One forward pass over the new tokens of many texts, whose earlier keys and values are in the slots of a cache.

Shapes: F tokens fed, Q queries; K slots; C queries in a tile, S slots gathered for it; H query heads,
G key/value heads, D head size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from rwx_lightning.batching.plan import Indices
from rwx_lightning.models.attention.kept import Kept
from rwx_lightning.models.attention.kernels import Attention, AttentionKind
from rwx_lightning.models.attention.tiled import Tile, attend_in_tile
from rwx_lightning.models.decoder_pass import DecoderPass
from rwx_lightning.models.tree_pass import KeysAndValues
from rwx_lightning.tokenizing.encoder import Tokens

_MAX_SCORES = 2**21  # Queries times keys of one tile. This bounds its memory.
# Texts in one tile gather the keys that they share once, but score one another's keys in vain. That is cheaper than a
# call for each on a GPU. On a CPU it is so only for a few.
_MAX_SCORES_OF_SEVERAL_TEXTS_ON_CPU = 2**13


class Feed(NamedTuple):
    """The tokens of one text that a pass reads."""

    path: Indices  # The slots of the text so far. The last are those of `tokens`.
    tokens: Tokens


class _Queries(NamedTuple):
    """Some queries of one text."""

    path: Indices  # Through the last of them.
    positions: Indices


class CachedPass(DecoderPass):
    """Stores the fed tokens' keys and values in `states`, and gives the hidden state of each feed's last token."""

    def __init__(self, decoder: PreTrainedModel, feeds: list[Feed], depths: Indices, states: KeysAndValues) -> None:
        """`depths` has the position of the token in each slot."""
        sizes = [len(feed.tokens) for feed in feeds]
        slots = np.concatenate([feed.path[-len(feed.tokens) :] for feed in feeds])  # [F]
        tokens = np.concatenate([feed.tokens for feed in feeds])  # [F]
        super().__init__(decoder, tokens, depths[slots], reads=np.cumsum(sizes) - 1)
        self._feeds = feeds
        self._feed_of_row = np.repeat(np.arange(len(feeds)), sizes)  # [F]
        self._slots = self._tensor(slots)
        self._depths = depths
        self._states = states

    def _all_keys_and_values(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Those of every slot, token by token so that gathering copies whole rows: [1, G, F, D] -> [K, G, D]."""
        fed = [states[0].transpose(0, 1) for states in (key, value)]  # [F, G, D]
        if layer not in self._states:
            self._states[layer] = [states.new_empty(len(self._depths), *states.shape[1:]) for states in fed]
        for kept, states in zip(self._states[layer], fed, strict=True):
            kept.index_copy_(0, self._slots, states)
        keys, values = self._states[layer]
        return keys, values

    def _new_attention(self, kind: AttentionKind, rows: Indices, device: torch.device) -> Attention:
        max_scores = _MAX_SCORES_OF_SEVERAL_TEXTS_ON_CPU if device.type == "cpu" else _MAX_SCORES
        tiles = []
        start = 0
        for group in _grouped(self._queries_by_text(rows), len(self._depths), max_scores):
            slots, sees = self._visible_slots(group, kind.window)
            tiles.append(Tile(slice(start, start + len(sees)), self._tensor(slots), torch.from_numpy(sees).to(device)))
            start += len(sees)
        return _SlotAttention(tiles, kind.softcap)

    def _queries_by_text(self, rows: Indices) -> Iterator[_Queries]:
        """The rows in order, in runs of one text that each fit a tile."""
        text_starts = np.flatnonzero(np.diff(self._feed_of_row[rows])) + 1
        for of_text in np.split(rows, text_starts):
            path = self._feeds[self._feed_of_row[of_text[0]]].path
            run_length = max(1, _MAX_SCORES // len(path))
            for start in range(0, len(of_text), run_length):
                positions = self._positions[of_text[start : start + run_length]]
                yield _Queries(path[: positions[-1] + 1], positions)

    def _visible_slots(self, group: list[_Queries], window: int | None) -> tuple[Indices, np.ndarray]:
        """The slots that any of the queries sees, [S], and which of them each one sees, [C, S]."""
        is_on_path = np.zeros((len(group), len(self._depths)), bool)
        for row, (path, positions) in zip(is_on_path, group, strict=True):
            first_seen = max(0, positions[0] - window + 1) if window else 0
            row[path[first_seen:]] = True
        slots = np.flatnonzero(is_on_path.any(0))  # [S]

        positions = np.concatenate([queries.positions for queries in group])  # [C]
        distance = positions[:, None] - self._depths[slots]  # [C, S]
        sees = np.repeat(is_on_path[:, slots], [len(queries.positions) for queries in group], axis=0)  # [C, S]
        sees &= distance >= 0
        if window:
            sees &= distance < window
        return slots, sees


def _grouped(runs: Iterator[_Queries], capacity: int, max_scores: int) -> Iterator[list[_Queries]]:
    """Neighbouring runs, as many as keep a tile within `max_scores`."""
    group: list[_Queries] = []
    is_gathered = np.zeros(capacity, bool)
    query_count = 0
    for run in runs:
        is_gathered[run.path] = True
        query_count += len(run.positions)
        if group and query_count * np.count_nonzero(is_gathered) > max_scores:
            yield group
            group = []
            is_gathered[:] = False
            is_gathered[run.path] = True
            query_count = len(run.positions)
        group.append(run)
    yield group


class _SlotAttention:
    """Attention over the slots of a cache, a tile at a time."""

    def __init__(self, tiles: list[Tile], softcap: float | None) -> None:
        self._tiles = tiles
        self._softcap = softcap

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        sinks: Tensor | None,
        kept: Kept | None = None,
    ) -> Tensor:
        """[1, H, Q, D], [K, G, D], [K, G, D], and sinks [H] -> [1, H, Q, D]"""
        outputs = []
        for queries, slots, sees in self._tiles:
            tile_key = key.index_select(0, slots).transpose(0, 1)[None]  # [1, G, S, D]
            tile_value = value.index_select(0, slots).transpose(0, 1)[None]
            outputs.append(
                attend_in_tile(query[:, :, queries], tile_key, tile_value, sinks, sees, scale, self._softcap)
            )
        return torch.cat(outputs, 2)
