"""Direct preference optimisation, on the same trees and head as the method.

    loss = mean over pairs of -log sigmoid(reward of the chosen - reward of the rejected)
    reward = beta * (log-probability of a side's assistant tokens - the same under the weights that training began with)

Shapes: P pairs, T targets, E hidden size.
"""

import logging
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn

from rwx_lightning.batching.batch import Batch, MicroBatch
from rwx_lightning.errors import InputError
from rwx_lightning.learning.chunks import imitation, log_probability, weighted_sum
from rwx_lightning.learning.metrics import Sums
from rwx_lightning.learning.readiness import data_of
from rwx_lightning.learning.step import MakeOptimizer, MakeScheduler, TreeModule
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import BETA, LossSettings

_log = logging.getLogger(__name__)


class PairScores(NamedTuple):
    loss: Tensor
    logprob: Tensor  # [P, (chosen, rejected)]
    reward: Tensor  # [P, 2]


def pair_losses(reward: Tensor) -> Tensor:
    """[P, 2] -> [P]"""
    return -nn.functional.logsigmoid(reward[:, 0] - reward[:, 1])


class DPOModule(TreeModule[PairScores]):
    """Learns to prefer each pair's chosen turns to its rejected ones. It needs `SessionDataModule(pairs=True)`.

    `beta` is how firmly the model is held to the reference. The other arguments are those of `OPSDModule`.
    """

    pairs = True

    def __init__(
        self,
        model: nn.Module,
        beta: float = BETA,
        *,
        lr: float = 1e-6,
        optimizer: MakeOptimizer | None = None,
        scheduler: MakeScheduler | None = None,
    ) -> None:
        self.beta = validated(LossSettings, **{"lambda": 0}, imitate=True, beta=beta).beta
        super().__init__(model, {"beta": self.beta}, lr, optimizer, scheduler)
        self._rows: dict[str, int] = {}  # By a pair's id.
        self._reference = torch.empty(0)  # [all pairs, 2]
        self._reference_digest = ""  # Of the data that it was computed on.

    def _divisor(self, batch: Batch, step: slice) -> float:
        return float(batch.epoch_counts.sessions[step].sum())

    def _score(self, micro: MicroBatch, scale: float, max_tokens: int = 0) -> PairScores:
        head, rows = self.backbone.head, [self._rows.get(name, 0) for name in micro.session_ids]
        targets = torch.as_tensor(micro.targets, dtype=torch.long, device=self.device)
        sides = torch.as_tensor(micro.sides(), device=self.device)  # [T] into the flattened [P, 2]

        def compare() -> PairScores:
            hidden = self.backbone.states(micro.student, max_tokens)
            each = log_probability(head, hidden, targets).double()
            logprob = each.new_zeros(2 * len(rows)).index_add_(0, sides, each).view(-1, 2)
            reward = self.beta * (logprob - self._reference[rows].to(self.device))
            loss = (scale * pair_losses(reward).sum()).float()
            if torch.is_grad_enabled():
                # The gradient is that of a cross-entropy, with a weight for each side that only the sums could tell.
                pull = scale * self.beta * torch.sigmoid(reward[:, 1] - reward[:, 0])
                weights = torch.stack([pull, -pull], 1).flatten()[sides].float()
                every_target = torch.arange(len(targets), device=self.device)
                weighted = weighted_sum(head, hidden, targets, [imitation(targets, every_target, weights)]).loss
                loss = loss + (weighted - weighted.detach())
            return PairScores(loss, logprob, reward)

        return self._gathered(compare)

    def _sums(self, micro: MicroBatch, scores: PairScores) -> dict[str, float]:
        (chosen, rejected), logprob = scores.reward.T, scores.logprob
        values = {
            "loss": pair_losses(scores.reward),
            "reward_margin": chosen - rejected,
            "reward_accuracy": chosen > rejected,
            "chosen_logprob": logprob[:, 0],
            "rejected_logprob": logprob[:, 1],
        }
        return {"pairs": len(logprob)} | {name: float(value.sum()) for name, value in values.items()}

    def _metrics(self, sums: Sums, divisor: float | None = None) -> dict[str, float]:
        names = "loss", "reward_margin", "reward_accuracy", "chosen_logprob", "rejected_logprob"
        return {name: sums[name] / sums["pairs"] for name in names} | {
            "pairs": sums["pairs"],
            "ce_tokens": 0,
            "kl_tokens": 0,
        }

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._rows = {name: row for row, name in enumerate(data_of(self.trainer).store.ids())}
        if not self._reference_digest:
            self._reference = torch.zeros(len(self._rows), 2, dtype=torch.float64)

    def _before_scoring(self) -> None:
        """Score the reference before the first update, unless a checkpoint has brought the scores."""
        data = data_of(self.trainer)
        if self._reference_digest not in ("", data.report.digest):
            raise InputError("data.path: the reference was scored on other pairs; restore them, or make a new module.")
        if self._reference_digest:
            return
        if self.trainer.is_global_zero:
            _log.info("Scoring %s pairs under the reference model.", f"{len(self._rows):,}")
        scores = torch.zeros_like(self._reference, device=self.device)
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            for segments in (group for batch in data.all_batches() for group in self._in_step(self._pack(batch))):
                logprob = self._score(micro := self._micro_batch(segments), 0.0).logprob
                if segments:
                    scores[[self._rows[name] for name in micro.session_ids]] = logprob
        if distributed.is_initialized():
            distributed.all_reduce(scores)
        self._reference, self._reference_digest = scores.cpu(), data.report.digest

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["reference"] = {"scores": self._reference, "digest": self._reference_digest}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "reference" not in checkpoint:
            raise InputError("ckpt_path: this is no DPO checkpoint; load its weights into the model, and start anew.")
        super().on_load_checkpoint(checkpoint)
        self._reference, self._reference_digest = checkpoint["reference"]["scores"], checkpoint["reference"]["digest"]
