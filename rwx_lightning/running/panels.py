"""The curves worth watching. The W&B workspace and the HTML page both draw these."""

from typing import NamedTuple


class Panel(NamedTuple):
    title: str
    metrics: tuple[str, ...]


SECTIONS = {
    "Imitation": [
        Panel("Loss", ("train/loss", "val/loss")),
        Panel("CE per imitated token", ("train/ce", "val/ce")),
        Panel("Gradient norm", ("train/grad_norm",)),
    ],
    "Correction": [
        Panel("KL per corrected token", ("train/kl", "val/kl")),
        Panel("Log-probability of a mistake (should fall)", ("train/mistake_logprob", "val/mistake_logprob")),
        Panel("Share of targets corrected", ("train/kl_share",)),
        Panel("Share of corrected turns that pass the gate", ("train/gate_share", "val/gate_share")),
    ],
    "Hint effect": [
        Panel("Hinted minus unhinted (should be negative)", ("train/hint_effect", "val/hint_effect")),
        Panel("Held-out mistakes, without and with the hint", ("val/mistake_logprob", "val/mistake_logprob_hinted")),
        Panel("Hint stalled while mistakes remain", ("val/hint_stalled",)),
    ],
    "Throughput": [
        Panel("Tokens a second", ("perf/tokens_per_second",)),
        Panel("Share of computation saved", ("perf/computation_saved",)),
        Panel("Peak memory (GB)", ("perf/peak_memory_gb",)),
    ],
}
DPO_SECTIONS = {
    "Preference": [
        Panel("DPO loss", ("train/loss", "val/loss")),
        Panel("Reward of the chosen minus the rejected", ("train/reward_margin", "val/reward_margin")),
        Panel("Share of pairs in the right order", ("train/reward_accuracy", "val/reward_accuracy")),
        Panel("Log-probability of each side", ("train/chosen_logprob", "train/rejected_logprob")),
    ],
    "Throughput": SECTIONS["Throughput"],
}

# What the jobs of a sweep are compared by: held-out figures that, unlike the loss, do not have lambda in them.
COMPARED = {
    "ce": "CE",
    "kl": "KL",
    "mistake_logprob": "mistake log-prob",
    "hint_effect": "hint effect",
}
DPO_COMPARED = {"reward_accuracy": "pairs in order", "chosen_logprob": "chosen log-prob"}

SUMMARY_ROWS = {
    "mistake_logprob": "log-probability of a mistake, without the hint",
    "mistake_logprob_hinted": "log-probability of a mistake, with the hint",
    "flagged_logprob": "log-probability per corrected token",
    "kl": "KL per corrected token",
    "ce": "CE per imitated token",
    "reward_accuracy": "share of pairs in the right order",
    "chosen_logprob": "log-probability of the chosen side",
    "rejected_logprob": "log-probability of the rejected side",
}
