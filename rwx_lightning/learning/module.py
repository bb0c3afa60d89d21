"""The Lightning hooks around the step: start-up, the optimizer, metrics and checkpoints."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from rwx_lightning.batching.batch import Batch
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.errors import InputError
from rwx_lightning.learning import rehearsal, startup
from rwx_lightning.learning.limited_adamw import LimitedAdamW, norm_of_gradients
from rwx_lightning.learning.meter import Meter, Sums
from rwx_lightning.learning.step import HasLoss, SteppingModule
from rwx_lightning.models import frozen
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.probe import verify
from rwx_lightning.models.readiness import make_trainable
from rwx_lightning.versions import Stored, checkpoint_version
from rwx_lightning.workarounds.fit_loop import count_epoch_as_begun

MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]
MakeScheduler = Callable[[Optimizer, int], LRScheduler]


class TreeModule[S: HasLoss](SteppingModule[S]):
    """The base of every objective's module. `loss_settings` are those that a resumed run may not change."""

    reads_pairs = False  # Whether its data must be preference pairs.
    imitate = True  # Whether its data must hold turns to imitate.

    def __init__(
        self,
        model: nn.Module,
        loss_settings: dict[str, Any],
        lr: float,
        optimizer: MakeOptimizer | None,
        scheduler: MakeScheduler | None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(loss_settings | {"lr": lr})
        self.model = model
        self.meter = Meter()
        self.step_metrics: dict[str, float] = {}  # Of the latest optimizer step, over all ranks.
        self.val_metrics: dict[str, float] = {}
        self._loss_settings = loss_settings
        self._make_optimizer = optimizer or partial(LimitedAdamW, lr=lr, weight_decay=0.0)
        self._make_scheduler = scheduler

    # What an objective may add.

    def start(self) -> None:
        """Called once the model is on its device, in `fit` and in `validate`."""
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            self.with_whole_head(partial(verify, self.backbone))

    def before_scoring(self) -> None:
        """Called before training and each validation. Only then has every strategy restored its checkpoint."""

    def after_update(self) -> None:
        """Called when the optimizer has changed the weights."""

    def validation_metrics(self, sums: Sums) -> dict[str, float]:
        return self.metrics(sums)

    # Start-up.

    def setup(self, stage: str) -> None:
        startup.check_trainer(self.model, self.trainer)
        make_trainable(self.model, str(self.trainer.precision))
        self.mesh = Mesh.of(self.trainer)
        data = startup.data_of(self.trainer)
        self.backbone = Backbone(self.model, self.mesh, data.settings.max_tokens)
        startup.check_data(data, self.backbone, self.reads_pairs)
        if stage == "fit":
            data.require_targets(self.imitate)

    def configure_optimizers(self) -> Any:
        optimizer = self._make_optimizer(list(frozen.trained_weights(self).values()))
        if self._make_scheduler is None:
            return optimizer
        scheduler = self._make_scheduler(optimizer, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_fit_start(self) -> None:
        self.meter = Meter()
        self.start()
        self.backbone.announce_layout()
        if self.device.type in rehearsal.DEVICE_TYPES:
            rehearsal.rehearse(self, startup.data_of(self.trainer))

    # Training. The clock restarts after everything that is not part of a step.

    def on_train_start(self) -> None:
        self.before_scoring()
        self.meter.restart_clock()

    def on_train_epoch_start(self) -> None:
        self.meter.restart_clock()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        count_epoch_as_begun(self.trainer)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        totals = self.meter.gather_step(self.mesh)
        norm = norm_of_gradients(self.parameters())
        totals.require_finite_loss(f"The loss of step {self.global_step + 1}")
        # A float16 scaler expects some overflowing gradients, and skips those steps by itself.
        if getattr(self.trainer.precision_plugin, "scaler", None) is None:
            totals.require_finite(norm, f"The gradient of step {self.global_step + 1}")
        metrics = self.metrics(totals.sums, self.step_denominator)
        metrics |= {"grad_norm": norm, "lr": float(optimizer.param_groups[0]["lr"])}
        self.step_metrics = _in_section("train", metrics)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self._limit_step()
        self.stepped = True
        self.after_update()
        self.step_metrics |= _in_section("perf", self.meter.end_step(self.device))
        for name, value in self.step_metrics.items():
            self.log(name, float(value), prog_bar=name == "train/loss", batch_size=1)

    def _limit_step(self) -> None:
        (optimizer,) = self.trainer.optimizers
        if isinstance(optimizer, LimitedAdamW):
            metrics = self.step_metrics
            metrics["train/step_share"] = optimizer.shorten_last_step(metrics["train/loss"], metrics["train/grad_norm"])

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.meter.restart_clock()

    # Validation.

    def on_validation_start(self) -> None:
        self.meter.begin_validation()
        if self.trainer.state.fn != "fit":
            self.start()
        self.before_scoring()

    def on_validation_epoch_end(self) -> None:
        totals = self.meter.validation.over_ranks(self.mesh)
        totals.require_finite_loss("The validation loss")
        self.val_metrics = _in_section("val", self.validation_metrics(totals.sums))
        for name, value in self.val_metrics.items():
            self.log(name, float(value), batch_size=1, sync_dist=True)

    def on_validation_end(self) -> None:
        self.meter.restart_clock()

    # Checkpoints.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format"] = Stored.CHECKPOINT.version
        frozen.leave_out(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint_version(checkpoint)
        if self.trainer.state.fn == "fit":
            _require_same_settings(checkpoint["hyper_parameters"], self._loss_settings)
        frozen.put_back(self, checkpoint)


def _require_same_settings(saved: dict[str, Any], current: dict[str, Any]) -> None:
    for name, value in current.items():
        if name in saved and saved[name] != value:
            raise InputError(
                f"{name}: the checkpoint has {saved[name]!r}, not {value!r}; restore it, or start a new run."
            )


def _in_section(section: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{section}/{name}": value for name, value in metrics.items()}
