"""The method as a Lightning module: a student pass, a teacher pass and one loss."""

import logging
import math
from typing import Any

import torch
from torch import nn

from rwx_lightning.batching.batch import Batch
from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.hints.before_training import choose_hints
from rwx_lightning.learning.meter import Sums
from rwx_lightning.learning.module import MakeOptimizer, MakeScheduler, TreeModule
from rwx_lightning.learning.per_token import DIVERGENCES
from rwx_lightning.learning.startup import data_of
from rwx_lightning.objectives.opsd.declaration import NOTHING_TO_CORRECT
from rwx_lightning.objectives.opsd.loss import Loss, Scores, Teaching, denominator
from rwx_lightning.objectives.opsd.metrics import is_stalled, metrics_of, sums_of
from rwx_lightning.objectives.opsd.stored_teaching import MAX_STORED_BYTES, StoredTeaching
from rwx_lightning.objectives.opsd.teacher import LaggingTeacher
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import EMA_DECAY, DivergenceName, LossSettings, TeacherSettings, TeacherWeights
from rwx_lightning.tokenizing.paths import Segment
from rwx_lightning.tokenizing.revision import HintChoice
from rwx_lightning.versions import checkpoint_version

_log = logging.getLogger(__name__)
_STALLED = (
    "WARNING: the hint does not turn the teacher from the mistakes, which remain "
    "(val/hint_effect %.2f, at first %.2f). "
    "Reword the hints or, if they worked at first, use a teacher that is not live."
)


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
        gate = loss.gate
        if gate is None:
            gate = teacher != "live"
        loss_settings = {
            "kl_weight": loss.kl_weight,
            "imitate": loss.imitate,
            "divergence": loss.divergence,
            "gate": gate,
            "teacher": teacher,
            "ema_decay": decay,
        }
        super().__init__(model, loss_settings, lr, optimizer, scheduler)
        self.kl_weight = loss.kl_weight
        self.imitate = loss.imitate
        self.teacher = None if teacher == "live" else LaggingTeacher(model, decay)
        self._loss = Loss(loss.kl_weight, DIVERGENCES[loss.divergence], gate)
        self._hint_choices: dict[str, list[HintChoice]] = {}  # By the digest of the data that they are for.
        self._stored: StoredTeaching | None = None
        self._has_hints_ready = False
        self._first_validation: dict[str, float] = {}

    # The step.

    def denominator(self, batch: Batch, batches_of_step: slice) -> float:
        steps_per_epoch = self._steps_in(len(batch.epoch_counts))
        return denominator(batch.epoch_counts, batches_of_step, steps_per_epoch, self.imitate)

    def pack(self, batch: Batch) -> list[list[Segment]]:
        return batch.pack(imitate=self.imitate, correct=self.kl_weight > 0, as_tree=self.backbone.takes_trees)

    def micro_batch(self, segments: list[Segment]) -> MicroBatch:
        return self.backbone.micro_batch(segments, borrow=self.teacher is None)

    def score(self, micro: MicroBatch, scale: float) -> Scores:
        if self.teacher is None:
            return self.with_whole_head(lambda: self._score_with_live_teacher(micro, scale))
        if self._stored:
            teaching = self._stored.teaching(micro, self.device)
        else:
            teaching = self._run_lagging_teacher(micro)
        return self.with_whole_head(lambda: self._score_with_teaching(micro, teaching, scale))

    def _score_with_live_teacher(self, micro: MicroBatch, scale: float) -> Scores:
        """The teacher's pass borrows the student's keys and values, up to each hint."""
        head = self.backbone.head
        student, hinted = self.backbone.hidden_states(micro)
        if hinted is None:
            return self._loss(micro, head, student, None, scale)
        return self._loss(micro, head, student, Teaching(hinted, head), scale)

    def _score_with_teaching(self, micro: MicroBatch, teaching: Teaching | None, scale: float) -> Scores:
        student = self.backbone.states(micro.student)
        return self._loss(micro, self.backbone.head, student, teaching, scale)

    def _run_lagging_teacher(self, micro: MicroBatch) -> Teaching | None:
        """A pass by the frozen or averaged teacher. Under FSDP every rank makes it, if any has a turn to correct."""
        assert self.teacher
        if not self.mesh.passes_in_step(int(micro.teacher is not None)):
            return None
        backbone = self.backbone
        with torch.no_grad(), self.teacher.standing_in():
            return self.with_whole_head(lambda: Teaching(backbone.states(micro.teacher), backbone.head.snapshot()))

    def after_update(self) -> None:
        if self.teacher:
            self.teacher.follow()

    def _steps_in(self, batches: int) -> int:
        return math.ceil(batches / self.trainer.accumulate_grad_batches)

    # Metrics.

    def sums(self, micro: MicroBatch, scores: Scores) -> dict[str, float]:
        sums = sums_of(micro, scores)
        if self._stored and micro.teacher:  # The step did not compute the teacher's tokens.
            sums["reused_tokens"] = len(micro.teacher)
        return sums

    def metrics(self, sums: Sums, denominator: float | None = None) -> dict[str, float]:
        numerator = self.kl_weight * sums["kl"]
        tokens = sums["kl_tokens"]
        if self.imitate:
            numerator += sums["ce"]
            tokens = sums["ce_tokens"]
        denominator = denominator or tokens
        if not denominator:
            return metrics_of(sums)
        return {"loss": float(numerator) / denominator} | metrics_of(sums)

    def validation_metrics(self, sums: Sums) -> dict[str, float]:
        metrics = self.metrics(sums)
        if not metrics["mistakes"]:
            return metrics
        if not self._first_validation:
            self._first_validation = dict(metrics)
        has_stalled = is_stalled(metrics, self._first_validation)
        if has_stalled and self.kl_weight and self.mesh.is_first:
            _log.warning(_STALLED, metrics["hint_effect"], self._first_validation["hint_effect"])
        return metrics | {"hint_stalled": float(has_stalled)}

    # Start-up.

    def start(self) -> None:
        super().start()
        self._stored = None
        self._has_hints_ready = False
        if self.teacher:
            self.teacher.place()

    def before_scoring(self) -> None:
        if self._has_hints_ready:
            return
        self._has_hints_ready = True
        with self.trainer.precision_plugin.forward_context():
            self._check_hints()
            if self._is_worth_storing():
                self._store_teaching()

    def _check_hints(self) -> None:
        """Hints are checked with the weights that training begins with. A checkpoint brings the result."""
        data = data_of(self.trainer)
        digest = data.report.digest
        if digest not in self._hint_choices:
            # At lambda 0 hints are only scored, on the held-out sessions.
            rows = range(len(data.store)) if self.kl_weight else set(data.val_sessions.tolist())
            self._hint_choices[digest] = choose_hints(data, rows, self.backbone, self.with_whole_head)
        data.use_hints(self._hint_choices[digest])
        if self.trainer.state.fn == "fit":
            data.require_targets(self.imitate)
            if self.kl_weight and not data.has_corrections and self.mesh.is_first:
                _log.warning(NOTHING_TO_CORRECT)

    def _is_worth_storing(self) -> bool:
        """Whether a frozen teacher would meet its turns again, and its states fit in memory."""
        if not (self.hparams["teacher"] == "frozen" and self.kl_weight and self.trainer.state.fn == "fit"):
            return False
        data = data_of(self.trainer)
        has_second_epoch = self.trainer.estimated_stepping_batches > self._steps_in(len(data.train_dataloader()))
        size = torch.float32.itemsize * self.backbone.config.hidden_size * int(data.store.kl_tokens.sum())
        return has_second_epoch and 0 < size <= MAX_STORED_BYTES

    def _store_teaching(self) -> None:
        if self.mesh.is_first:
            _log.info("Computing the frozen teacher's targets, once for all epochs.")
        stored = StoredTeaching()
        for batch in data_of(self.trainer).all_batches():
            corrected_turns = batch.pack(imitate=False, as_tree=self.backbone.takes_trees)
            for micro, _, _ in self.micro_batches(corrected_turns):
                if teaching := self._run_lagging_teacher(micro):
                    stored.add(micro, teaching)
            stored.share(self.mesh)
        self._stored = stored

    # Checkpoints. They hold plain lists, so that they load with `weights_only`.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["first_validation"] = self._first_validation
        checkpoint["hint_choices"] = {
            digest: [list(choice) for choice in choices] for digest, choices in self._hint_choices.items()
        }
        if self.teacher:
            checkpoint["teacher"] = self.teacher.weights

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint_version(checkpoint) == 1:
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
