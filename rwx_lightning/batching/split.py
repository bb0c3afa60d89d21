"""Divide the stored sessions into training and validation, and say how many of each source an epoch takes."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rwx_lightning.batching import plan
from rwx_lightning.batching.plan import Indices
from rwx_lightning.errors import InputError
from rwx_lightning.settings.training import DataSettings, Source
from rwx_lightning.tokenizing.store import Store

ALSO_IN_VALIDATION = "of data.path that data.val_path holds too"
KNOWN_TO_THE_MODEL = "of data.val_path that the model has already trained on"


class SourceSplit(NamedTuple):
    """What becomes of one source's sessions."""

    source: Source
    train: Indices
    held_out: Indices
    per_epoch: int  # How many of `train` an epoch takes.


class Split(NamedTuple):
    """A session is known by its row in the store."""

    train: Indices
    held_out: Indices
    by_source: list[SourceSplit]
    left_out: dict[str, int]  # The sessions on neither side, by reason.
    shared_groups: int  # With sessions on both sides, which only `data.val_path` can bring about.

    @property
    def per_epoch(self) -> int:
        return sum(part.per_epoch for part in self.by_source)

    def sessions_of_epoch(self, seed: int, epoch: int) -> Indices:
        return np.concatenate([plan.draw(part.train, part.per_epoch, seed, epoch) for part in self.by_source])

    def table(self) -> list[list[str]]:
        """With its headings, or empty for a single source. The model card publishes it, so it shows no folders."""
        if len(self.by_source) == 1:
            return []
        table = [["Source", "to train on", "in an epoch", "held out"]]
        for part in self.by_source:
            counts = len(part.train), part.per_epoch, len(part.held_out)
            table.append([part.source.short_name, *(f"{count:,}" for count in counts)])
        return table

    def warnings(self) -> list[str]:
        warnings = [f"WARNING: {count:,} sessions {why} are left out." for why, count in self.left_out.items()]
        if self.shared_groups:
            warnings.append(f"WARNING: {self.shared_groups:,} groups have sessions in data.path and in data.val_path.")
        if self.per_epoch < len(self.train):
            epochs = max(math.ceil(len(part.train) / part.per_epoch) for part in self.by_source if part.per_epoch)
            warnings.append(f"With data.weights, it takes {epochs:,} epochs to train on every session.")
        return warnings


def split_sessions(
    store: Store, source_sizes: list[int], data: DataSettings, seed: int, already_trained: Collection[str]
) -> Split:
    """The store holds `source_sizes` sessions of each source in turn. `already_trained` is fingerprints."""
    source_of = np.repeat(np.arange(len(source_sizes)), source_sizes)  # [sessions]
    fingerprints = store.fingerprints(np.arange(len(store)))
    is_known = _are_among(fingerprints, already_trained)
    groups = store.groups()

    left_out: dict[str, int] = {}
    if data.val_path:
        is_for_validation = source_of >= len(data.paths)
        held_out = np.flatnonzero(is_for_validation & ~is_known)
        is_held_out = _are_among(fingerprints, set(store.fingerprints(held_out)))
        train = np.flatnonzero(~is_for_validation & ~is_held_out)
        left_out[ALSO_IN_VALIDATION] = int(np.sum(~is_for_validation & is_held_out))
        left_out[KNOWN_TO_THE_MODEL] = int(np.sum(is_for_validation & is_known))
    else:
        if len(source_sizes) > 1:  # Two sources may hold one session with different labels.
            groups = [group or fingerprint for group, fingerprint in zip(groups, fingerprints, strict=True)]
        known = set(np.flatnonzero(is_known).tolist())
        train, held_out = plan.split(groups, store.ce_tokens, store.kl_tokens, data.val_fraction, seed, known)

    by_source = []
    for number, source in enumerate(data.sources):
        its_train = train[source_of[train] == number]
        by_source.append(SourceSplit(source, its_train, held_out[source_of[held_out] == number], len(its_train)))
    if data.weights and len(train):
        by_source[: len(data.paths)] = _weighted(by_source[: len(data.paths)], data.weights)
    left_out = {reason: count for reason, count in left_out.items() if count}
    shared_groups = {groups[row] for row in train} & {groups[row] for row in held_out}
    return Split(train, held_out, by_source, left_out, len(shared_groups - {None}))


def _are_among(fingerprints: list[str], others: Collection[str]) -> np.ndarray:
    return np.array([fingerprint in others for fingerprint in fingerprints], bool)


def _weighted(parts: list[SourceSplit], weights: list[float]) -> list[SourceSplit]:
    """The largest epoch that has the sources in these proportions, and no session twice."""
    for part in parts:
        if not len(part.train):
            raise InputError(
                f"data.weights: {part.source.place} has no session to train on that an earlier source lacks; "
                "remove it and its weight."
            )
    sessions_per_weight = min(len(part.train) / weight for part, weight in zip(parts, weights, strict=True))
    counts = [max(1, round(weight * sessions_per_weight)) for weight in weights]
    return [part._replace(per_epoch=count) for part, count in zip(parts, counts, strict=True)]
