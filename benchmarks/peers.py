"""The same step by other means, from the installed TRL. Each is given our token ids, so all score the same targets."""

import tempfile
from itertools import groupby
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import PeftModel
from torch import Tensor
from transformers import Trainer, TrainerCallback
from trl import SFTConfig, SFTTrainer
from trl.experimental.sdft import SDFTConfig, SDFTTrainer
from trl.kernels import ChunkedLogProbFunction
from trl.trainer.distillation_trainer import _chunked_divergence_loss
from trl.trainer.utils import _CHUNKED_LOGPROB_CHUNK_SIZE

from benchmarks.clock import now
from benchmarks.setups import Case
from rwx_lightning import SessionDataModule
from rwx_lightning.tokenizing.paths import Span, Turn


def _turns(data: SessionDataModule) -> list[Turn]:
    (batch,) = data.train_dataloader()
    return batch.turns


def _passes(turns: list[Turn]) -> list[list[Turn]]:
    """One pass per session, or as few as a template that rewrites history allows."""
    return [list(group) for _, group in groupby(turns, key=lambda turn: id(turn.student.path))]


def strongest(case: Case, model: PeftModel, data: SessionDataModule) -> dict[str, float]:
    """A: an unpadded student pass ending at its last target, a no-gradient teacher pass, TRL's chunked kernels."""
    turns = _turns(data)
    ce_tokens = sum(len(turn.targets) for turn in turns if not turn.teacher)
    decoder, head = model.get_base_model().model, model.get_output_embeddings().weight
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, total, tokens = torch.optim.AdamW(weights, lr=0.0), 0.0, 0
    optimizer.zero_grad()
    chunk = 2048 if case.device == "cpu" else _CHUNKED_LOGPROB_CHUNK_SIZE  # On CPU, faster than TRL's default.

    def ids(values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=case.device)

    def states(spans: list[Span]) -> list[Tensor]:
        nonlocal tokens
        path = spans[-1].path[: spans[-1].stop - 1]
        hidden, tokens = decoder(input_ids=ids(path)[None], use_cache=False).last_hidden_state[0], tokens + len(path)
        reads = ids(np.concatenate([np.arange(span.start - 1, span.stop - 1) for span in spans]))
        return list(hidden[reads].split([span.stop - span.start for span in spans]))

    start = now()
    for group in _passes(turns):
        with torch.autocast(case.device, torch.bfloat16, enabled=case.bf16):
            with torch.no_grad():
                hinted = groupby((turn.teacher for turn in group if turn.teacher), key=lambda span: id(span.path))
                teacher = [state for _, spans in hinted for state in states(list(spans))]
            student = list(zip(group, states([turn.student for turn in group]), strict=True))
            loss = torch.zeros((), device=case.device)
            if imitated := [(turn.targets, state) for turn, state in student if not turn.teacher]:
                targets, hidden = zip(*imitated, strict=True)
                arguments = (None, ids(np.concatenate(targets)), 1.0, chunk, None, 1.0, ())
                loss = loss - ChunkedLogProbFunction.apply(torch.cat(hidden), head, *arguments)[0].sum() / ce_tokens
            if teacher:
                hidden = torch.cat([state for turn, state in student if turn.teacher])[None]
                mask = torch.ones(hidden.shape[:2], device=case.device)
                loss = (
                    loss
                    + _chunked_divergence_loss(hidden, torch.cat(teacher)[None], head, head, mask, 0.0, ce_tokens)[0]
                )
        loss.backward()
        total += loss.item()
    optimizer.step()
    seconds = now() - start
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in weights]).item()
    return {"seconds": seconds, "loss": total, "grad_norm": norm, "tokens": tokens}


class _StepClock(TrainerCallback):
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = now() - self.start


def _one_step(kind: type[Trainer], config: type, case: Case, model: PeftModel, data: Any, rows: list, **options: Any):
    """One row at a time, so that nothing is padded, accumulated into one optimizer step."""
    clock = _StepClock()
    with tempfile.TemporaryDirectory() as folder:
        settings = config(
            folder,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=len(rows),
            max_steps=1,
            learning_rate=0.0,
            bf16=case.bf16,
            use_cpu=case.device == "cpu",
            gradient_checkpointing=case.checkpointing,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **options,
        )
        dataset = Dataset.from_list(rows)
        loss = kind(model, settings, train_dataset=dataset, processing_class=data.tokenizer, callbacks=[clock]).train()
    return {"seconds": clock.seconds, "loss": loss.training_loss}


def sft(case: Case, model: PeftModel, data: SessionDataModule, packing: bool = False) -> dict[str, float]:
    """C, and the first half of B: `SFTTrainer` on the successful sessions, each ending at its last target."""
    return _sft_step(case, model, data, _passes([turn for turn in _turns(data) if not turn.teacher]), packing)


def plain_sft(case: Case, model: PeftModel, data: SessionDataModule) -> dict[str, float]:
    """One row a session, even where the template served each turn another history: the row of its last turn."""
    (batch,) = data.train_dataloader()
    imitated = [[turn for turn in segment.turns if not turn.teacher] for segment in batch.segments]
    return _sft_step(case, model, data, [_passes(turns)[-1] for turns in imitated if turns], packing=False)


def _sft_step(
    case: Case, model: PeftModel, data: SessionDataModule, passes: list[list[Turn]], packing: bool
) -> dict[str, float]:
    rows = []
    for group in passes:
        tokens = group[-1].student.path[: group[-1].student.stop]
        labels = np.full(len(tokens), -100)
        for turn in group:
            labels[turn.student.start : turn.student.stop] = turn.targets
        rows.append({"input_ids": tokens.tolist(), "labels": labels.tolist()})
    lengths = [len(row["input_ids"]) for row in rows]
    options = {"packing": packing, "max_length": max(lengths)}
    return _one_step(SFTTrainer, SFTConfig, case, model, data, rows, **options) | {"tokens": sum(lengths)}


class _RecordedTurns(SDFTTrainer):
    """Distils on the recorded turn instead of a sampled one."""

    def _prepare_training_batch(self, inputs: list[dict[str, Any]]) -> dict[str, Tensor]:
        (row,), batch = inputs, {}
        for ids, mask, tokens in (
            ("prompt_ids", "prompt_mask", row["context"]),
            ("completion_ids", "completion_mask", row["targets"]),
            ("teacher_input_ids", "teacher_attention_mask", row["hinted"] + row["targets"]),
        ):
            batch[ids] = torch.tensor([tokens], device=self.accelerator.device)
            batch[mask] = torch.ones_like(batch[ids])
        return batch


def sdft(case: Case, model: PeftModel, data: SessionDataModule) -> dict[str, float]:
    """The second half of B: `SDFTTrainer`, one row per flagged turn, live teacher, full logits, forward KL."""
    rows = [
        {"context": turn.context.tolist(), "hinted": turn.hinted_context.tolist(), "targets": turn.targets.tolist()}
        for turn in _turns(data)
        if turn.teacher
    ]
    options = {
        "teacher_model_kind": "live",
        "distillation_mode": "full_logits",
        "distillation_topk": None,
        "distillation_alpha": 0.0,
        "distillation_is_clip": None,
        "num_generations": 1,
        "steps_per_generation": 1,
    }
    tokens = sum(len(row["context"]) + len(row["hinted"]) + 2 * len(row["targets"]) for row in rows)
    return _one_step(_RecordedTurns, SDFTConfig, case, model, data, rows, **options) | {"tokens": tokens}
