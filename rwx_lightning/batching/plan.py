"""Which sessions go where. Every rank works this out alone, from the seed and the token counts."""

from collections.abc import Sequence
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
    groups: Sequence[str | None], ce_tokens: Indices, kl_tokens: Indices, fraction: float, seed: int
) -> tuple[Indices, Indices]:
    """Training and validation sessions. Groups stay whole, and both sides get their share of the mistakes."""
    members: dict[str | int, list[int]] = {}
    for session, group in enumerate(groups):
        members.setdefault(session if group is None else group, []).append(session)
    units = list(members.values())
    shuffled = [units[index] for index in np.random.default_rng(seed).permutation(len(units))]
    has_mistake = [bool(kl_tokens[unit].any()) for unit in shuffled]

    held_out = np.zeros(len(groups), bool)
    ce_left = ce_tokens.sum()
    for kind in (True, False):
        stratum = [unit for unit, flagged in zip(shuffled, has_mistake, strict=True) if flagged == kind]
        room = fraction * sum(map(len, stratum))
        for unit in stratum[:-1]:
            ce = ce_tokens[unit].sum()
            if len(unit) / 2 <= room and (ce == 0 or ce < ce_left):  # Training keeps something to imitate.
                held_out[unit], room, ce_left = True, room - len(unit), ce_left - ce
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def chunk(sessions: Indices, size: int) -> list[Indices]:
    return [sessions[start : start + size] for start in range(0, len(sessions), size)]


def deal(sessions: Indices, ce_tokens: Indices, size: int, seed: int, epoch: int) -> list[Indices]:
    """Shuffle an epoch into batches, each with something to imitate as far as the data allows."""
    batches = chunk(np.random.default_rng([seed, epoch]).permutation(sessions), size)
    lacking = [batch for batch in batches if not ce_tokens[batch].any()]
    spare = [(batch, slot) for batch in batches for slot in np.flatnonzero(ce_tokens[batch])[1:]]
    for batch, (donor, slot) in zip(lacking, spare, strict=False):
        batch[0], donor[slot] = donor[slot], batch[0]
    return batches
