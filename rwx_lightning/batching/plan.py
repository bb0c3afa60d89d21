"""Which sessions go where. Every rank works this out alone, from the seed and the token counts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class EpochCounts:
    """What each batch of an epoch holds, over all ranks. A loss takes its denominator from these."""

    ce_tokens: Indices  # [batches]
    kl_tokens: Indices  # [batches]
    sessions: Indices  # [batches]

    def __len__(self) -> int:
        return len(self.sessions)


def split(
    groups: Sequence[str | None],
    ce_tokens: Indices,
    kl_tokens: Indices,
    fraction: float,
    seed: int,
    already_trained: Collection[int] = (),
) -> tuple[Indices, Indices]:
    """Training and validation sessions. Groups stay whole, and both sides get their share of the mistakes.

    A group with a session that the model has `already_trained` on is not held out.
    """
    with_mistakes, without_mistakes = [], []
    for group in _shuffled_groups(groups, seed):
        if kl_tokens[group].any():
            with_mistakes.append(group)
        else:
            without_mistakes.append(group)

    held_out = np.zeros(len(groups), bool)
    ce_in_training = ce_tokens.sum()
    for stratum in (with_mistakes, without_mistakes):
        room = fraction * sum(map(len, stratum))
        for group in stratum[:-1]:  # The last group of each stratum is always trained on.
            if any(session in already_trained for session in group):
                continue
            ce_in_group = ce_tokens[group].sum()
            mostly_fits = len(group) / 2 <= room
            leaves_something_to_imitate = ce_in_group == 0 or ce_in_group < ce_in_training
            if mostly_fits and leaves_something_to_imitate:
                held_out[group] = True
                room -= len(group)
                ce_in_training -= ce_in_group
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _shuffled_groups(groups: Sequence[str | None], seed: int) -> list[list[int]]:
    """The sessions of each group. A session with no group is a group of its own."""
    members: dict[str | int, list[int]] = {}
    for session, group in enumerate(groups):
        key = session if group is None else group
        members.setdefault(key, []).append(session)
    in_file_order = list(members.values())
    order = np.random.default_rng(seed).permutation(len(in_file_order))
    return [in_file_order[index] for index in order]


def chunk(sessions: Indices, size: int) -> list[Indices]:
    return [sessions[start : start + size] for start in range(0, len(sessions), size)]


def draw(sessions: Indices, count: int, seed: int, epoch: int) -> Indices:
    """An epoch's `count` of these sessions. Epochs take turns at one shuffled order, so none is passed over."""
    if count == len(sessions):
        return sessions
    shuffled = np.random.default_rng(seed).permutation(sessions)
    return shuffled.take(range(epoch * count, (epoch + 1) * count), mode="wrap")


def deal(sessions: Indices, ce_tokens: Indices, size: int, seed: int, epoch: int) -> list[Indices]:
    """Shuffle an epoch into batches, each with something to imitate as far as the data allows."""
    shuffled = np.random.default_rng([seed, epoch]).permutation(sessions)
    batches = chunk(shuffled, size)

    # A batch needs one session to imitate. It can spare its others, which are swapped into the batches with none.
    lacking, spare = [], []
    for batch in batches:
        slots_to_imitate = np.flatnonzero(ce_tokens[batch])
        if not len(slots_to_imitate):
            lacking.append(batch)
        spare += [(batch, slot) for slot in slots_to_imitate[1:]]
    for batch, (donor, slot) in zip(lacking, spare, strict=False):
        batch[0], donor[slot] = donor[slot], batch[0]
    return batches
