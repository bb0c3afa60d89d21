"""What the method measures: sums over a micro-batch, and the metrics that are ratios of them."""

import math

from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.learning.meter import Sums
from rwx_lightning.objectives.opsd.loss import Scores


def sums_of(micro: MicroBatch, scores: Scores) -> dict[str, float]:
    logprob = scores.logprob.cpu().double().numpy()
    hinted_logprob = scores.hinted_logprob.cpu().double().numpy()
    imitated = logprob[~micro.kl_mask]
    corrected = logprob[micro.kl_mask]
    return {
        "ce": -imitated.sum(),
        "ce_tokens": len(imitated),
        "kl": float(scores.kl.cpu().double().sum()),
        "kl_tokens": len(corrected),
        "flagged_logprob": corrected.sum(),
        "mistake_logprob": corrected[micro.faulty].sum(),
        "mistake_logprob_hinted": hinted_logprob[micro.faulty].sum(),
        "mistakes": micro.mistakes,
        "passed": int(scores.passed.sum()),
    }


def metrics_of(sums: Sums) -> dict[str, float]:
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
    for name, (total, count) in ratios.items():
        if count:  # A ratio with nothing under it is left out, rather than drawn as zero.
            metrics[name] = float(total / count)
    return metrics


def is_stalled(now: dict[str, float], first: dict[str, float]) -> bool:
    """Whether the hints have stopped working before the mistakes were unlearned, from two validations' metrics.

    A hint's effect is the change that it makes in a mistake's log-probability, so one that works is negative.
    """
    has_lost_its_effect = now["hint_effect"] > 0.1 * first["hint_effect"]
    has_next_to_no_effect = now["hint_effect"] > math.log(0.9)
    mistakes_remain = now["mistake_logprob"] > first["mistake_logprob"] + math.log(0.5)
    return (has_lost_its_effect or has_next_to_no_effect) and mistakes_remain
