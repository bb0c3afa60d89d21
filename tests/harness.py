"""Train through a user's own Trainer, record each step, and compare with the plain reference."""

import copy
from functools import partial

import lightning
import pytest
import torch

from rwx_lightning import OPSDModule, SessionDataModule
from rwx_lightning.distributed.sharding import whole
from rwx_lightning.models.frozen import trained_weights
from tests import reference
from tests.samples import write

LR = 0.02
# The post's recipe, as `+experiment=opsd_post` sets it.
POST_LOSS, POST_DATA = {"teacher": "live"}, {"focus": "turn", "correct_reasoning": True, "earlier_hints": True}


class Steps(lightning.Callback):
    """Keeps this rank's batches, and the raw gradients and metrics of each optimizer step."""

    def __init__(self):
        self.batches, self.gradients, self.metrics = [], [], []

    def on_train_start(self, trainer, module):
        self.context_parallel = getattr(trainer.strategy, "context_parallel", 1)

    def on_train_batch_start(self, trainer, module, batch, index):
        if len(self.batches) == len(self.gradients):
            self.batches.append([])
        self.batches[-1].append(batch)

    def on_before_optimizer_step(self, trainer, module, optimizer):
        weights = trained_weights(module.model).items()
        self.gradients.append({name: whole(weight.grad).clone() for name, weight in weights})

    def on_train_batch_end(self, trainer, module, *_):
        if len(self.metrics) < len(self.gradients):
            self.metrics.append(module.step_metrics)

    @property
    def session_ids(self):
        return [[name for batch in step for name in batch.session_ids] for step in self.batches]


def quiet_trainer(**options):
    defaults = {"accelerator": "cpu", "devices": 1, "max_epochs": 1, "logger": False, "enable_checkpointing": False}
    return lightning.Trainer(enable_progress_bar=False, enable_model_summary=False, **defaults | options)


def fit(model, tokenizer, path, loss=None, data=None, trainer=None):
    steps = Steps()
    module = OPSDModule(model, optimizer=partial(torch.optim.SGD, lr=LR), **loss or {})
    datamodule = SessionDataModule(path, tokenizer, **{"sessions_per_step": 3} | (data or {}))
    quiet_trainer(callbacks=[steps], **trainer or {}).fit(module, datamodule=datamodule)
    return steps, module


def relative_error(ours, theirs):
    return float((ours.cpu().double() - theirs.cpu().double()).norm() / (theirs.double().norm().cpu() + 1e-12))


def ids_by_step(steps):
    ids = [steps.session_ids]
    if torch.distributed.is_initialized():
        ids = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(ids, steps.session_ids)
        ids = ids[:: steps.context_parallel]  # The ranks of a context group have the same sessions.
    return [[name for rank in step for name in rank] for step in zip(*ids, strict=True)]


def assert_same_steps(steps, expected, tolerance=1e-4):
    assert steps.metrics
    for metrics, gradients, (plain_loss, plain_gradients) in zip(steps.metrics, steps.gradients, expected, strict=True):
        assert metrics["train/loss"] == pytest.approx(plain_loss, rel=tolerance)
        largest = max(float(gradient.norm()) for gradient in plain_gradients.values())
        for name, gradient in plain_gradients.items():
            # Some gradients, such as a key bias's without rotary positions, are zero but for rounding.
            scale = max(float(gradient.norm()), 1e-3 * largest)
            ours = gradients[name].cpu() if name in gradients else 0  # What we froze must have had no gradient.
            assert float((ours - gradient).norm()) <= tolerance * scale, name


def assert_exact(model, tokenizer, sessions, folder, loss=None, data=None, trainer=None, tolerance=1e-4):
    plain = copy.deepcopy(model).eval()
    steps, module = fit(model, tokenizer, write(folder, sessions), loss, data, trainer)

    ids = ids_by_step(steps)
    trainable = {s["id"]: s for s in sessions if any(reference.route(s, message) for message in s["messages"])}
    if not {"limit_train_batches", "max_steps"} & set(trainer or {}):
        epochs = (trainer or {}).get("max_epochs", 1)
        assert sorted(name for step in ids for name in step) == sorted([*trainable] * epochs)

    options = {key: value for key, value in (data or {}).items() if key in POST_DATA}
    expected = reference.train(
        plain, tokenizer, [[trainable[name] for name in step] for step in ids], LR, **loss or {}, **options
    )
    assert_same_steps(steps, expected, tolerance)
    return steps, module


def prepared(folder, sessions, tokenizer, **options):
    data = SessionDataModule(write(folder, sessions), tokenizer, **options)
    data.setup()
    return data


def turns_of(data):
    return [turn for row in range(len(data.store)) for segment in data.store.segments(row) for turn in segment.turns]
