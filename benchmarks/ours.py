"""Our step, through `lightning.Trainer`."""

from collections.abc import Iterator
from contextlib import contextmanager

import lightning
from peft import PeftModel
from torch import Tensor

from benchmarks.clock import now
from benchmarks.flops import micro_batch_flops
from benchmarks.setups import Case
from rwx_lightning import OPSDModule, SessionDataModule
from rwx_lightning.batching.micro_batch import MicroBatch
from rwx_lightning.distributed.ddp_strategy import ContextDDPStrategy
from rwx_lightning.learning.footprint import Footprint, Layout, ModelSizes
from rwx_lightning.models.tree_pass import TreePass
from rwx_lightning.workarounds.data_position import batches_begun_in_epoch


def step(case: Case, model: PeftModel, data: SessionDataModule) -> dict[str, float]:
    teacher = "frozen" if case.is_default_recipe else "live"
    module = OPSDModule(model, lr=0.0, teacher=teacher, gate=False)  # The peers have no gate.
    trainer = lightning.Trainer(
        accelerator=case.device,
        devices=case.ranks,
        strategy=ContextDDPStrategy(case.ranks) if case.ranks > 1 else "auto",
        precision="bf16-mixed" if case.bf16 else "32-true",
        max_steps=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with _timing_teacher(trainer) as teacher_seconds:
        trainer.fit(module, datamodule=data)
    assert module.backbone.takes_trees, module.backbone.why_rows
    model.to(case.device)  # Lightning leaves it on the CPU.

    (batch,) = data.train_dataloader()
    micro_batches = [module.micro_batch(segments) for segments in batch.pack()]
    metrics = module.step_metrics
    figures = {
        "seconds": metrics["perf/step_seconds"],
        "loss": metrics["train/loss"],
        "grad_norm": metrics["train/grad_norm"],
        "tokens": metrics["perf/computed_tokens"],
        "teacher_seconds": sum(teacher_seconds),
        "longest_pass": max(len(micro.student) for micro in micro_batches),
        "estimated_gb": max(_estimated_activations(case, model, micro) for micro in micro_batches) / 1e9,
    }
    if module.backbone.shares_keys:  # Operations are counted only for plain attention.
        figures["flops"] = sum(micro_batch_flops(model.config, micro) for micro in micro_batches)
    return figures


def _estimated_activations(case: Case, model: PeftModel, micro: MicroBatch) -> float:
    footprint = Footprint(
        ModelSizes.of(model),
        len(micro.student),
        len(micro.targets),
        case.max_tokens,
        checkpoints_activations=case.checkpointing,
        in_bf16=case.bf16,
        lends_keys=not case.is_default_recipe,
        on_cpu=case.device == "cpu",
    )
    return footprint.activations(Layout(devices=case.ranks, context_parallel=case.ranks))


@contextmanager
def _timing_teacher(trainer: lightning.Trainer) -> Iterator[list[float]]:
    """Yields a list that gets the seconds of each pass of the teacher. The passes of start-up are left out."""
    seconds = []
    untimed_run = TreePass.run

    def timed_run(tree_pass: TreePass) -> Tensor:
        start = now()
        hidden = untimed_run(tree_pass)
        is_teacher = not hidden.requires_grad
        if is_teacher and batches_begun_in_epoch(trainer):
            seconds.append(now() - start)
        return hidden

    TreePass.run = timed_run
    try:
        yield seconds
    finally:
        TreePass.run = untimed_run
