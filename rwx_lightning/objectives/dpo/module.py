"""Direct preference optimisation, on the same trees and head as the method.

    loss = mean over pairs of -log sigmoid(reward of the chosen - reward of the rejected)
    reward = beta * (log-probability of a side's assistant tokens - the same under the weights that training began with)

Shapes: P pairs, T targets, E hidden size.
"""

import logging
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rwx_lightning.batching.batch import Batch
from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.errors import InputError
from rwx_lightning.learning.chunks import imitation, log_probability, weighted_sum
from rwx_lightning.learning.meter import Sums
from rwx_lightning.learning.module import MakeOptimizer, MakeScheduler, TreeModule
from rwx_lightning.learning.startup import data_of
from rwx_lightning.objectives.dpo.declaration import DPO
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import BETA, LossSettings

_log = logging.getLogger(__name__)
_AVERAGED = ("loss", "reward_margin", "reward_accuracy", "chosen_logprob", "rejected_logprob")


class PairScores(NamedTuple):
    """A micro-batch's loss, and what the metrics need."""

    loss: Tensor
    logprob: Tensor  # [P, (chosen, rejected)]
    reward: Tensor  # [P, (chosen, rejected)]


def pair_losses(reward: Tensor) -> Tensor:
    """[P, 2] -> [P]"""
    chosen, rejected = reward.T
    return -nn.functional.logsigmoid(chosen - rejected)


class DPOModule(TreeModule[PairScores]):
    """Learns to prefer each pair's chosen turns to its rejected ones. It needs `SessionDataModule(pairs=True)`.

    `beta` is how firmly the model is held to the reference. The other arguments are those of `OPSDModule`.
    """

    reads_pairs = DPO.reads_pairs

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

    def denominator(self, batch: Batch, batches_of_step: slice) -> float:
        return float(batch.epoch_counts.sessions[batches_of_step].sum())

    def score(self, micro: MicroBatch, scale: float) -> PairScores:
        return self.with_whole_head(lambda: self._compare_sides(micro, scale))

    def _compare_sides(self, micro: MicroBatch, scale: float) -> PairScores:
        head = self.backbone.head
        rows = [self._rows.get(name, 0) for name in micro.session_ids]  # A filler has no row, and no weight.
        targets = torch.as_tensor(micro.targets, dtype=torch.long, device=self.device)
        sides = torch.as_tensor(micro.sides(), device=self.device)  # [T] Indexes into the flattened [P, 2].

        hidden = self.backbone.states(micro.student)  # [T, E]
        token_logprob = log_probability(head, hidden, targets).double()  # [T] With no gradient.
        logprob = token_logprob.new_zeros(2 * len(rows)).index_add_(0, sides, token_logprob).view(-1, 2)
        reward = self.beta * (logprob - self._reference[rows].to(self.device))  # [P, 2]
        loss = (scale * pair_losses(reward).sum()).float()
        if not torch.is_grad_enabled():
            return PairScores(loss, logprob, reward)

        # The gradient is that of a cross-entropy which pulls the chosen side up and pushes the rejected side down.
        # How hard depends on the pair's rewards, so the head runs a second time, now that they are known.
        chosen, rejected = reward.T
        pull = scale * self.beta * torch.sigmoid(rejected - chosen)  # [P]
        weights = torch.stack([pull, -pull], 1).flatten()[sides].float()  # [T]
        every_target = torch.arange(len(targets), device=self.device)
        cross_entropy = weighted_sum(head, hidden, targets, [imitation(targets, every_target, weights)]).loss
        gradient_only = cross_entropy - cross_entropy.detach()
        return PairScores(loss + gradient_only, logprob, reward)

    def sums(self, micro: MicroBatch, scores: PairScores) -> dict[str, float]:
        chosen_reward, rejected_reward = scores.reward.T
        chosen_logprob, rejected_logprob = scores.logprob.T
        return {
            "pairs": len(scores.reward),
            "loss": float(pair_losses(scores.reward).sum()),
            "reward_margin": float((chosen_reward - rejected_reward).sum()),
            "reward_accuracy": float((chosen_reward > rejected_reward).sum()),
            "chosen_logprob": float(chosen_logprob.sum()),
            "rejected_logprob": float(rejected_logprob.sum()),
        }

    def metrics(self, sums: Sums, denominator: float | None = None) -> dict[str, float]:
        averages = {name: sums[name] / sums["pairs"] for name in _AVERAGED}
        return averages | {"pairs": sums["pairs"]}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._rows = {name: row for row, name in enumerate(data_of(self.trainer).store.ids())}
        if not self._reference_digest:
            self._reference = torch.zeros(len(self._rows), 2, dtype=torch.float64)

    def before_scoring(self) -> None:
        """Score the reference before the first update, unless a checkpoint has brought the scores."""
        data = data_of(self.trainer)
        if self._reference_digest not in ("", data.report.digest):
            raise InputError("data.path: the reference was scored on other pairs; restore them, or make a new module.")
        if self._reference_digest:
            return
        if self.mesh.is_first:
            _log.info("Scoring %s pairs under the reference model.", f"{len(self._rows):,}")
        scores = torch.zeros_like(self._reference, device=self.device)
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            for batch in data.all_batches():
                for micro, is_filler, _ in self.micro_batches(self.pack(batch)):
                    logprob = self.score(micro, 0.0).logprob
                    if not is_filler:
                        scores[[self._rows[name] for name in micro.session_ids]] = logprob
        self._reference = self.mesh.sum_over_shares(scores).cpu()
        self._reference_digest = data.report.digest

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["reference"] = {"scores": self._reference, "digest": self._reference_digest}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "reference" not in checkpoint:
            raise InputError("ckpt_path: this is no DPO checkpoint; load its weights into the model, and start anew.")
        super().on_load_checkpoint(checkpoint)
        self._reference = checkpoint["reference"]["scores"]
        self._reference_digest = checkpoint["reference"]["digest"]
