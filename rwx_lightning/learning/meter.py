"""Add up what the micro-batches of a step measured, over all ranks, and time the step."""

import math
import resource
import sys
import time
from collections import Counter

import torch
from torch import Tensor

from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import NonFiniteError

Sums = Counter[str]


def peak_memory(device: torch.device) -> int:
    """In bytes."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "darwin":
        return peak
    return peak * 1024


class Totals:
    """The sums of one optimizer step or one validation, and the sessions that they came from."""

    def __init__(self) -> None:
        self.sums: Sums = Counter()
        self.session_ids: list[str] = []
        self.non_finite_ids: list[str] = []  # The sessions of micro-batches whose loss is a NaN or infinite.
        self.peak_memory = 0

    def add(self, micro: MicroBatch, loss: Tensor, sums: dict[str, float]) -> None:
        self.sums.update(sums)
        self.sums.update(computed_tokens=micro.computed_tokens, unshared_tokens=micro.unshared_tokens)
        self.session_ids += micro.session_ids
        if not loss.isfinite():
            self.non_finite_ids += micro.session_ids

    def over_ranks(self, mesh: Mesh) -> "Totals":
        self.peak_memory = peak_memory(mesh.device)
        combined = Totals()
        for of_rank in mesh.from_every_share(self):
            combined.sums.update(of_rank.sums)
            combined.session_ids += of_rank.session_ids
            combined.non_finite_ids += of_rank.non_finite_ids
            combined.peak_memory = max(combined.peak_memory, of_rank.peak_memory)
        return combined

    def require_finite_loss(self, description: str) -> None:
        if self.non_finite_ids:
            raise _non_finite(description, self.non_finite_ids)

    def require_finite(self, value: float, description: str) -> None:
        if not math.isfinite(value):
            raise _non_finite(description, self.session_ids)


def _non_finite(description: str, session_ids: list[str]) -> NonFiniteError:
    listed = ", ".join(map(repr, dict.fromkeys(session_ids)))
    return NonFiniteError(
        f"{description} is not finite, on sessions {listed}. "
        "Saved checkpoints are untouched. Check these sessions, or lower optim.lr."
    )


class Meter:
    """The totals of the step and the validation under way, and the step's clock."""

    def __init__(self) -> None:
        self.step = Totals()
        self.validation = Totals()
        self._started_at = time.perf_counter()

    def restart_clock(self) -> None:
        """A step's time includes the wait for its data, but no validation or checkpoint before it."""
        is_in_mid_step = bool(self.step.sums)
        if not is_in_mid_step:
            self._started_at = time.perf_counter()

    def begin_validation(self) -> None:
        self.validation = Totals()

    def gather_step(self, mesh: Mesh) -> Totals:
        """From here on, the step's totals are those of all ranks."""
        self.step = self.step.over_ranks(mesh)
        return self.step

    def end_step(self, device: torch.device) -> dict[str, float]:
        """Returns the step's speed and memory."""
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds = time.perf_counter() - self._started_at
        totals = self.step
        self.step = Totals()

        computed = totals.sums["computed_tokens"] - totals.sums["reused_tokens"]
        unshared = totals.sums["unshared_tokens"]
        return {
            "step_seconds": seconds,
            "tokens_per_second": unshared / seconds,
            "computed_tokens": computed,
            "computation_saved": 1 - computed / unshared if unshared else 0.0,
            "peak_memory_gb": totals.peak_memory / 1e9,
        }
