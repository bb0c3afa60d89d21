"""DPO, as the commands see it."""

from typing import TYPE_CHECKING, Any

from rwx_lightning.command_line import CommandLine
from rwx_lightning.objectives.interface import THROUGHPUT, CardText, Figures, Objective, Panel
from rwx_lightning.settings.training import TrainSettings

if TYPE_CHECKING:
    from torch import nn

    from rwx_lightning.objectives.dpo.module import DPOModule

_FIGURES = Figures(
    sections={
        "Preference": [
            Panel("DPO loss", ("train/loss", "val/loss")),
            Panel("Reward of the chosen minus the rejected", ("train/reward_margin", "val/reward_margin")),
            Panel("Share of pairs in the right order", ("train/reward_accuracy", "val/reward_accuracy")),
            Panel("Log-probability of each side", ("train/chosen_logprob", "train/rejected_logprob")),
        ],
        "Throughput": THROUGHPUT,
    },
    summary={
        "reward_accuracy": "share of pairs in the right order",
        "chosen_logprob": "log-probability of the chosen side",
        "rejected_logprob": "log-probability of the rejected side",
    },
    counted="pairs",
    swept="beta",
    compared={"reward_accuracy": "pairs in order", "chosen_logprob": "chosen log-prob"},
)


class DPO(Objective):
    """Prefer each pair's chosen turns to its rejected ones."""

    reads_pairs = True
    figures = _FIGURES

    def build_module(self, settings: TrainSettings, model: "nn.Module", **optimizer: Any) -> "DPOModule":
        from rwx_lightning.objectives.dpo.module import DPOModule

        return DPOModule(model, settings.loss.beta, **optimizer)

    def token_counts(self, ce_tokens: int, kl_tokens: int) -> dict[str, int]:
        return {"Tokens scored": ce_tokens}

    def describe_tokens(self, ce_tokens: int, kl_tokens: int) -> str:
        return f"{ce_tokens:,} tokens to score"

    def card_text(self, config: dict[str, Any], counts: dict[str, int]) -> CardText:
        return CardText("It learned from preference pairs, by DPO.", {"Beta": config["loss"]["beta"]})

    def next_step(self, settings: TrainSettings, command_line: CommandLine, has_corrections: bool) -> str:
        export = CommandLine("export").changed({"run_dir": settings.run_dir, "output": "FOLDER"})
        return f"Next, export it: {export}"
