"""Our step, through `lightning.Trainer`, and the floating-point operations that it cannot do without."""

import lightning
import numpy as np
from peft import PeftModel
from transformers import PretrainedConfig

from benchmarks.clock import now
from benchmarks.setups import LORA_RANK, Case
from rwx_lightning import OPSDModule, SessionDataModule
from rwx_lightning.batching.batch import MicroBatch, micro_batch
from rwx_lightning.models.tree_pass import TreePass


def step(case: Case, model: PeftModel, data: SessionDataModule, teacher: str) -> dict[str, float]:
    module, run, teacher_seconds = OPSDModule(model, lr=0.0, teacher=teacher), TreePass.run, []

    def timed_run(tree_pass: TreePass):
        start, hidden = now(), run(tree_pass)
        if not hidden.requires_grad and module.trainer.fit_loop.epoch_loop.batch_progress.current.started:
            teacher_seconds.append(now() - start)
        return hidden

    trainer = lightning.Trainer(
        accelerator=case.device,
        devices=1,
        precision="bf16-mixed" if case.bf16 else "32-true",
        max_steps=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    TreePass.run = timed_run
    try:
        trainer.fit(module, datamodule=data)
    finally:
        TreePass.run = run
    assert module.backbone.takes_trees, module.backbone.why_rows
    model.to(case.device)  # Lightning leaves it on the CPU.

    (batch,) = data.train_dataloader()
    metrics = module.step_metrics
    return {
        "seconds": metrics["perf/step_seconds"],
        "loss": metrics["train/loss"],
        "grad_norm": metrics["train/grad_norm"],
        "tokens": metrics["perf/computed_tokens"],
        "teacher_seconds": sum(teacher_seconds),
        "flops": sum(
            _flops(model.config, micro_batch(segments, borrow=teacher == "live")) for segments in batch.pack()
        ),
    }


def _flops(config: PretrainedConfig, micro: MicroBatch) -> float:
    """Matrix products only, two operations to a multiply-add. Activation checkpointing's repeats are not counted."""
    hidden, inner, layers = config.hidden_size, config.intermediate_size, config.num_hidden_layers
    queries, keys = (heads * config.head_dim for heads in (config.num_attention_heads, config.num_key_value_heads))

    def linear(shapes: list[tuple[int, int]], backward: bool) -> int:
        return sum(2 * a * b * (1 + backward) + 2 * LORA_RANK * (a + b) * (1 + 2 * backward) for a, b in shapes)

    def passes(fed: np.ndarray, read: np.ndarray, backward: bool) -> float:
        """From the positions of the tokens fed and read. Flash attention has two products forward and five back."""
        of_keys = linear([(hidden, keys)] * 2, backward)
        of_rest = linear([(hidden, queries)] * 2 + [(hidden, inner)] * 3, backward)
        attention = 2 * queries * (2 + 5 * backward)
        full, last = (len(part) * of_rest + float((part + 1).sum()) * attention for part in (fed, read))
        unneeded = 2 * hidden * (queries + 2 * keys) * len(fed) * backward  # The embeddings take no gradient.
        return layers * len(fed) * of_keys + (layers - 1) * full + last - unneeded

    student, teacher = micro.student, micro.teacher
    total = passes(student.positions, student.positions[np.unique(student.reads)], True)
    if teacher:
        total += passes(teacher.positions[micro.borrowed_from < 0], teacher.positions[np.unique(teacher.reads)], False)
    return total + 2 * hidden * config.vocab_size * (2 * len(micro.targets) + len(micro.faulty))
