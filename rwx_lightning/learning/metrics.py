"""Sums over micro-batches and ranks, and the metrics that are ratios of them."""

import math
import resource
import sys
from collections import Counter

import torch
from torch import Tensor

from rwx_lightning.batching.batch import MicroBatch
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import NonFiniteError
from rwx_lightning.objectives.opsd.loss import Scores

Sums = Counter[str]


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Totals:
    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.session_ids: list[str] = []
        self.non_finite_ids: list[str] = []
        self.peak_memory = 0

    def add(self, micro: MicroBatch, loss: Tensor, sums: dict[str, float]) -> None:
        self.sums.update(sums | {"computed_tokens": micro.computed_tokens, "unshared_tokens": micro.unshared_tokens})
        self.session_ids += micro.session_ids
        if not loss.isfinite():
            self.non_finite_ids += micro.session_ids

    def over_ranks(self, mesh: Mesh) -> "Totals":
        self.peak_memory = peak_memory(mesh.device)
        whole = Totals()
        for part in mesh.from_every_rank(self):
            whole.sums.update(part.sums)
            whole.session_ids += part.session_ids
            whole.non_finite_ids += part.non_finite_ids
            whole.peak_memory = max(whole.peak_memory, part.peak_memory)
        return whole

    def non_finite(self, what: str) -> NonFiniteError:
        ids = list(dict.fromkeys(self.non_finite_ids or self.session_ids))
        return NonFiniteError(
            f"{what} is not finite, on sessions {', '.join(map(repr, ids))}. "
            "Saved checkpoints are untouched. Check these sessions, or lower optim.lr."
        )

    def performance(self, seconds: float) -> dict[str, float]:
        computed = self.sums["computed_tokens"] - self.sums["reused_tokens"]
        unshared = self.sums["unshared_tokens"]
        return {
            "step_seconds": seconds,
            "tokens_per_second": unshared / seconds,
            "computed_tokens": computed,
            "computation_saved": 1 - computed / unshared if unshared else 0.0,
            "peak_memory_gb": self.peak_memory / 1e9,
        }


def learning_sums(micro: MicroBatch, scores: Scores) -> dict[str, float]:
    logprob, hinted_logprob, kl, passed = (values.cpu().double().numpy() for values in scores[1:])
    imitated, corrected = logprob[~micro.kl_mask], logprob[micro.kl_mask]
    return {
        "ce": -imitated.sum(),
        "ce_tokens": len(imitated),
        "kl": kl.sum(),
        "kl_tokens": len(kl),
        "flagged_logprob": corrected.sum(),
        "mistake_logprob": corrected[micro.faulty].sum(),
        "mistake_logprob_hinted": hinted_logprob[micro.faulty].sum(),
        "mistakes": micro.mistakes,
        "passed": passed.sum(),
    }


def learning_metrics(sums: Sums) -> dict[str, float]:
    """A ratio with nothing under it is left out, rather than drawn as zero."""
    metrics: dict[str, float] = {name: sums[name] for name in ("ce_tokens", "kl_tokens", "mistakes")}
    ratios = {
        "ce": (sums["ce"], sums["ce_tokens"]),
        "kl": (sums["kl"], sums["kl_tokens"]),
        "kl_share": (sums["kl_tokens"], sums["ce_tokens"] + sums["kl_tokens"]),
        "mistake_logprob": (sums["mistake_logprob"], sums["mistakes"]),
        "mistake_logprob_hinted": (sums["mistake_logprob_hinted"], sums["mistakes"]),
        "gate_share": (sums["passed"], sums["mistakes"]),
        "hint_effect": (sums["mistake_logprob_hinted"] - sums["mistake_logprob"], sums["mistakes"]),
        "flagged_logprob": (sums["flagged_logprob"], sums["kl_tokens"]),
    }
    return metrics | {name: float(total / count) for name, (total, count) in ratios.items() if count}


def is_stalled(now: dict[str, float], first: dict[str, float]) -> bool:
    """The hint has lost nine tenths of its effect or has next to none, and the mistakes are over half as likely."""
    inert = now["hint_effect"] > min(0.1 * first["hint_effect"], math.log(0.9))
    return inert and now["mistake_logprob"] > first["mistake_logprob"] + math.log(0.5)
