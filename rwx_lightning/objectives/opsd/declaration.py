"""The method, as the commands see it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rwx_lightning.command import FIXTURES
from rwx_lightning.command_line import CommandLine
from rwx_lightning.objectives.interface import THROUGHPUT, CardText, Figures, Objective, Panel
from rwx_lightning.settings.training import TrainSettings

if TYPE_CHECKING:
    from torch import nn

    from rwx_lightning.objectives.opsd.module import OPSDModule

NOTHING_TO_CORRECT = "No turn has a hint to learn from, so this run is plain imitation."
_TOKENS_TO_CORRECT = "Tokens to correct"

_FIGURES = Figures(
    sections={
        "Imitation": [
            Panel("Loss", ("train/loss", "val/loss")),
            Panel("CE per imitated token", ("train/ce", "val/ce")),
            Panel("Gradient norm", ("train/grad_norm",)),
            Panel("Share of AdamW's step that is taken", ("train/step_share",)),
        ],
        "Correction": [
            Panel("KL per corrected token", ("train/kl", "val/kl")),
            Panel("Log-probability of a mistake (should fall)", ("train/mistake_logprob", "val/mistake_logprob")),
            Panel("Share of targets corrected", ("train/kl_share",)),
            Panel("Share of corrected turns that pass the gate", ("train/gate_share", "val/gate_share")),
        ],
        "Hint effect": [
            Panel("Hinted minus unhinted (should be negative)", ("train/hint_effect", "val/hint_effect")),
            Panel(
                "Held-out mistakes, without and with the hint", ("val/mistake_logprob", "val/mistake_logprob_hinted")
            ),
            Panel("Hint stalled while mistakes remain", ("val/hint_stalled",)),
        ],
        "Throughput": THROUGHPUT,
    },
    summary={
        "mistake_logprob": "log-probability of a mistake, without the hint",
        "mistake_logprob_hinted": "log-probability of a mistake, with the hint",
        "flagged_logprob": "log-probability per corrected token",
        "kl": "KL per corrected token",
        "ce": "CE per imitated token",
    },
    counted="mistakes",
    swept="lambda",
    compared={"ce": "CE", "kl": "KL", "mistake_logprob": "mistake log-prob", "hint_effect": "hint effect"},
)


class OPSD(Objective):
    """Imitate good turns, and correct flagged ones towards the same model shown a hint."""

    reads_pairs = False
    figures = _FIGURES

    def build_module(self, settings: TrainSettings, model: "nn.Module", **optimizer: Any) -> "OPSDModule":
        from rwx_lightning.objectives.opsd.module import OPSDModule

        return OPSDModule(
            model,
            settings.loss.kl_weight,
            imitate=settings.loss.imitate,
            divergence=settings.loss.divergence,
            gate=settings.loss.gate,
            teacher=settings.teacher.weights,
            ema_decay=settings.teacher.ema_decay,
            **optimizer,
        )

    def token_counts(self, ce_tokens: int, kl_tokens: int) -> dict[str, int]:
        return {"Tokens to imitate": ce_tokens, _TOKENS_TO_CORRECT: kl_tokens}

    def describe_tokens(self, ce_tokens: int, kl_tokens: int) -> str:
        return f"{ce_tokens:,} tokens to imitate, {kl_tokens:,} to correct"

    def card_text(self, config: dict[str, Any], counts: dict[str, int]) -> CardText:
        loss = config["loss"]
        settings = {"Lambda": loss["lambda"], "Imitation": "on" if loss["imitate"] else "off"}
        plain_imitation = "This is plain imitation (cross-entropy) of good turns"
        if not loss["lambda"]:
            return CardText(f"{plain_imitation}: lambda was 0.", settings)
        if not counts[_TOKENS_TO_CORRECT]:
            return CardText(f"{plain_imitation}: no turn had a hint to learn from.", settings)

        settings["Teacher"] = config["teacher"]["weights"]
        settings["Corrected"] = "the faulty span" if loss.get("focus") == "span" else "the whole turn"
        settings["Divergence"] = loss.get("divergence", "forward")
        subject = "Good turns are imitated (cross-entropy), and mistakes" if loss["imitate"] else "Mistakes"
        corrected = f"{subject} are corrected towards the same model shown a hint."
        return CardText(f"{corrected}\nIt needs no hint when it is served.", settings)

    def next_step(self, settings: TrainSettings, command_line: CommandLine, has_corrections: bool) -> str:
        new_run = command_line.changed({"run_dir": None})
        if settings.data.path == FIXTURES:
            return f"Next, train on your own sessions: {new_run.changed({'data.path': 'my_sessions.jsonl'})}"
        if not has_corrections:
            logs = settings.data.path if isinstance(settings.data.path, Path) else "LOGS"  # `curate` takes one path.
            judged = {"input": logs, "output": "FOLDER", "judge": "openai", "judge.model": "NAME"}
            return f"Next, have a judge write hints: {CommandLine('curate').changed(judged)}"
        if settings.loss.kl_weight > 0 and settings.loss.imitate:
            return f"Next, train the matched baseline without corrections: {new_run.changed({'loss.lambda': 0})}"
        both_terms = new_run.changed({"loss.lambda": 1, "loss.imitate": True})
        return f"Next, train the same steps with both terms: {both_terms}"

    def caveats(self, settings: TrainSettings, has_corrections: bool) -> list[str]:
        if settings.loss.kl_weight and not has_corrections:
            return [NOTHING_TO_CORRECT]
        return []
