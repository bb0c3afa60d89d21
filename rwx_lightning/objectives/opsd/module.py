"""The method as a Lightning module: a student pass, a teacher pass and one loss."""

import logging
import math
from typing import Any

import torch
from torch import nn

from rwx_lightning.batching.batch import Batch, MicroBatch, micro_batch
from rwx_lightning.hints.before_training import choose_hints
from rwx_lightning.learning.metrics import Sums, is_stalled, learning_metrics, learning_sums
from rwx_lightning.learning.per_token import DIVERGENCES
from rwx_lightning.learning.readiness import data_of
from rwx_lightning.learning.step import MakeOptimizer, MakeScheduler, TreeModule, checkpoint_format
from rwx_lightning.objectives.opsd.loss import Loss, Scores, Teaching, denominator
from rwx_lightning.objectives.opsd.stored_teaching import MAX_STORED_BYTES, StoredTeaching
from rwx_lightning.objectives.opsd.teacher import LaggingTeacher
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import EMA_DECAY, DivergenceName, LossSettings, TeacherSettings, TeacherWeights
from rwx_lightning.tokenizing.paths import FILLER, Segment
from rwx_lightning.tokenizing.preparation import HintChoice

_log = logging.getLogger(__name__)
_STALLED = (
    "WARNING: the hint does not turn the teacher from the mistakes, which remain "
    "(val/hint_effect %.2f, at first %.2f). "
    "Reword the hints or, if they worked at first, use a teacher that is not live."
)
NOTHING_TO_CORRECT = "No turn has a hint to learn from, so this run is plain imitation."


class OPSDModule(TreeModule[Scores]):
    """Imitates good turns by cross-entropy, and corrects flagged ones towards the same model shown a hint.

    Args:
        model: A Transformers causal language model, with or without a PEFT adapter.
        kl_weight: Lambda. At 0 the loss is plain SFT and no teacher runs in training.
        imitate: False turns cross-entropy off and divides by KL tokens: the `kl_only` ablation.
        divergence: Between teacher and student: `forward` KL, `reverse` KL or Jensen-Shannon, `jsd`.
        gate: Count a turn's KL only while the teacher finds its mistake less likely than the student does.
            By default it is on, unless the teacher is live.
        teacher: `frozen` is the weights that training began with, `live` the current ones, and `ema` a moving average.
        ema_decay: The share of the `ema` teacher that each step keeps.
        lr: The learning rate of the default optimizer, AdamW with no weight decay.
        optimizer: Makes another optimizer from the trainable parameters.
        scheduler: Makes a per-step scheduler from the optimizer and the number of steps.
    """

    def __init__(
        self,
        model: nn.Module,
        kl_weight: float = 1.0,
        *,
        imitate: bool = True,
        divergence: DivergenceName = "forward",
        gate: bool | None = None,
        teacher: TeacherWeights = "frozen",
        ema_decay: float = EMA_DECAY,
        lr: float = 1e-5,
        optimizer: MakeOptimizer | None = None,
        scheduler: MakeScheduler | None = None,
    ) -> None:
        loss = validated(LossSettings, **{"lambda": kl_weight}, imitate=imitate, divergence=divergence, gate=gate)
        validated(TeacherSettings, weights=teacher, ema_decay=ema_decay)
        decay = {"live": 0.0, "ema": ema_decay, "frozen": 1.0}[teacher]
        gate = teacher != "live" if loss.gate is None else loss.gate
        objective = {
            "kl_weight": loss.kl_weight,
            "imitate": loss.imitate,
            "divergence": loss.divergence,
            "gate": gate,
            "teacher": teacher,
            "ema_decay": decay,
        }
        super().__init__(model, objective, lr, optimizer, scheduler)
        self.teacher = None if teacher == "live" else LaggingTeacher(model, decay)
        self.kl_weight, self.imitate = loss.kl_weight, loss.imitate
        self._loss = Loss(loss.kl_weight, DIVERGENCES[loss.divergence], gate)
        self._hint_choices: dict[str, list[HintChoice]] = {}  # By the digest of the data that they are for.
        self._stored: StoredTeaching | None = None
        self._has_hints_ready = False
        self._first_validation: dict[str, float] = {}

    def _divisor(self, batch: Batch, step: slice) -> float:
        steps_per_epoch = math.ceil(len(batch.epoch_counts) / self.trainer.accumulate_grad_batches)
        return denominator(batch.epoch_counts, step, steps_per_epoch, self.imitate)

    def _pack(self, batch: Batch) -> list[list[Segment]]:
        return batch.pack(imitate=self.imitate, correct=self.kl_weight > 0, as_tree=self.backbone.takes_trees)

    def _micro_batch(self, segments: list[Segment]) -> MicroBatch:
        return micro_batch(segments or [FILLER], self.backbone.takes_trees, borrow=self.teacher is None)

    def _score(self, micro: MicroBatch, scale: float, max_tokens: int = 0) -> Scores:
        backbone = self.backbone
        teaching = self._stored.teaching(micro, self.device) if self._stored else self._lagging_teaching(micro)

        def student_and_loss() -> Scores:
            if self.teacher:
                student, teacher = backbone.states(micro.student, max_tokens), teaching
            else:
                student, hinted = backbone.hidden_states(micro, max_tokens)
                teacher = None if hinted is None else Teaching(hinted, backbone.head)
            return self._loss(micro, backbone.head, student, teacher or Teaching(student[:0], backbone.head), scale)

        return self._gathered(student_and_loss)

    def _lagging_teaching(self, micro: MicroBatch) -> Teaching | None:
        """A pass by the frozen or averaged teacher. Under FSDP every rank makes it, if any has a turn to correct."""
        if not (self.teacher and self._most(bool(micro.teacher))):
            return None
        backbone = self.backbone
        with torch.no_grad(), self.teacher.standing_in():
            return self._gathered(lambda: Teaching(backbone.states(micro.teacher), backbone.head.snapshot()))

    def _sums(self, micro: MicroBatch, scores: Scores) -> dict[str, float]:
        sums = learning_sums(micro, scores)
        if self._stored and micro.teacher:  # The step did not compute the teacher's tokens.
            sums["reused_tokens"] = len(micro.teacher)
        return sums

    def _metrics(self, sums: Sums, divisor: float | None = None) -> dict[str, float]:
        tokens = divisor or sums["ce_tokens" if self.imitate else "kl_tokens"]
        loss = {"loss": float(self.imitate * sums["ce"] + self.kl_weight * sums["kl"]) / tokens} if tokens else {}
        return loss | learning_metrics(sums)

    def _validation_metrics(self, sums: Sums) -> dict[str, float]:
        metrics = self._metrics(sums)
        if metrics["mistakes"]:
            first = self._first_validation = self._first_validation or dict(metrics)
            metrics["hint_stalled"] = float(is_stalled(metrics, first))
            if metrics["hint_stalled"] and self.kl_weight and self.trainer.is_global_zero:
                _log.warning(_STALLED, metrics["hint_effect"], first["hint_effect"])
        return metrics

    def _after_update(self) -> None:
        if self.teacher:
            self.teacher.follow()

    # Start-up.

    def _start(self) -> None:
        super()._start()
        self._stored, self._has_hints_ready = None, False
        if self.teacher:
            self.teacher.place()

    def _before_scoring(self) -> None:
        if self._has_hints_ready:
            return
        self._has_hints_ready = True
        with self.trainer.precision_plugin.forward_context():
            self._check_hints()
            if self._is_worth_storing():
                self._store_teaching()

    def _check_hints(self) -> None:
        """With the weights that training begins with. A checkpoint brings the result."""
        data, is_training = data_of(self.trainer), self.trainer.state.fn == "fit"
        if data.report.digest not in self._hint_choices:
            # At lambda 0 hints are only scored, on the held-out sessions.
            rows = range(len(data.store)) if self.kl_weight else set(data.val_sessions.tolist())
            self._hint_choices[data.report.digest] = choose_hints(data, rows, self.backbone, self._gathered)
        data.use_hints(self._hint_choices[data.report.digest])
        if is_training:
            data.require_targets(self.imitate)
        if is_training and self.kl_weight and not data.has_corrections and self.trainer.is_global_zero:
            _log.warning(NOTHING_TO_CORRECT)

    def _is_worth_storing(self) -> bool:
        """Whether a frozen teacher would meet its turns again, and its states fit in memory."""
        trainer, data = self.trainer, data_of(self.trainer)
        if not (self.hparams["teacher"] == "frozen" and self.kl_weight and trainer.state.fn == "fit"):
            return False
        steps_per_epoch = math.ceil(len(data.train_dataloader()) / trainer.accumulate_grad_batches)
        size = 4 * self.backbone.config.hidden_size * int(data.store.kl_tokens.sum())
        return trainer.estimated_stepping_batches > steps_per_epoch and 0 < size <= MAX_STORED_BYTES

    def _store_teaching(self) -> None:
        if self.trainer.is_global_zero:
            _log.info("Computing the frozen teacher's targets, once for all epochs.")
        stored = StoredTeaching()
        for batch in data_of(self.trainer).all_batches():
            for segments in self._in_step(batch.pack(imitate=False, as_tree=self.backbone.takes_trees)):
                micro = self._micro_batch(segments)
                if teaching := self._lagging_teaching(micro):
                    stored.add(micro, teaching)
            stored.share(self.mesh)
        self._stored = stored

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["first_validation"] = self._first_validation
        checkpoint["hint_choices"] = {key: list(map(list, choices)) for key, choices in self._hint_choices.items()}
        if self.teacher:
            checkpoint["teacher"] = self.teacher.weights

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint_format(checkpoint) == 1:
            _from_version_1(checkpoint)
        super().on_load_checkpoint(checkpoint)
        self._hint_choices = {
            digest: [HintChoice(*choice) for choice in choices]
            for digest, choices in checkpoint.get("hint_choices", {}).items()
        }
        self._first_validation = checkpoint.get("first_validation", {})
        if self.teacher:
            self.teacher.weights = checkpoint.get("teacher", {})
            self.teacher.place()


def _from_version_1(checkpoint: dict[str, Any]) -> None:
    """Its runs had forward KL and no gate, and trained on every hint unchecked."""
    checkpoint["hyper_parameters"] = {"divergence": "forward", "gate": False} | checkpoint["hyper_parameters"]
    identity = checkpoint.get("SessionDataModule", {}).get("identity", {})
    digest, _ = identity.get("data.path (the tokenized sessions)", ("", 0))
    checkpoint["hint_choices"] = {digest: []}
