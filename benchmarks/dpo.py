"""Time an epoch of DPO against TRL, on pairs made from the retail workload: `python -m benchmarks.dpo DIR`."""

import argparse
import json
import math
import tempfile
from pathlib import Path

import lightning
import numpy as np
import torch
from datasets import Dataset
from peft import PeftModel
from trl import DPOConfig, DPOTrainer
from trl.kernels import ChunkedLogProbFunction

from benchmarks import workloads
from benchmarks.__main__ import in_own_process
from benchmarks.clock import now
from benchmarks.reading import RESULTS
from benchmarks.setups import LONGEST, Case, build_model
from rwx_lightning import DPOModule, SessionDataModule
from rwx_lightning.learning.meter import peak_memory
from rwx_lightning.tokenizing.paths import Span

Pairs = list[list[Span]]  # The chosen and the rejected side of each.


def pairs_of(sessions: list[workloads.Json]) -> list[workloads.Json]:
    """One pair a session: its middle call, against the same call with its digits shifted."""
    pairs = []
    for session in sessions:
        calls = [index for index, message in enumerate(session["messages"]) if message.get("tool_calls")]
        *prompt, chosen = session["messages"][: calls[len(calls) // 2] + 1]
        call = chosen["tool_calls"][0]
        arguments = call["function"]["arguments"].translate(str.maketrans("123456789", "234567891"))
        rejected = chosen | {"tool_calls": [call | {"function": call["function"] | {"arguments": arguments}}]}
        pairs.append({"tools": session["tools"], "prompt": prompt, "chosen": [chosen], "rejected": [rejected]})
    return pairs


def ours(case: Case, model: PeftModel, data: SessionDataModule, pairs: Pairs) -> float:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    precision = "bf16-mixed" if case.bf16 else "32-true"
    trainer = lightning.Trainer(accelerator=case.device, devices=1, precision=precision, max_steps=1, **quiet)
    trainer.fit(module := DPOModule(model, lr=0.0), datamodule=data)
    return module.step_metrics["train/grad_norm"]


class _Tokenized(DPOTrainer):
    def _prepare_dataset(self, dataset: Dataset, *_: object, **__: object) -> Dataset:
        return dataset


def trainer(case: Case, model: PeftModel, data: SessionDataModule, pairs: Pairs) -> float:
    """`DPOTrainer` on our token ids, a pair at a time so that next to nothing is padded."""
    rows = [
        {"prompt_ids": chosen.path[: chosen.start].tolist()}
        | {
            f"{name}_ids": side.path[side.start :].tolist()
            for name, side in (("chosen", chosen), ("rejected", rejected))
        }
        for chosen, rejected in pairs
    ]
    with tempfile.TemporaryDirectory() as folder:
        options = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": len(rows), "max_steps": 1}
        options |= {"bf16": case.bf16, "use_cpu": case.device == "cpu", "gradient_checkpointing": case.checkpointing}
        options |= {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "logging_steps": 1}
        settings = DPOConfig(folder, learning_rate=0.0, max_length=None, **options)
        peer = _Tokenized(model, args=settings, train_dataset=Dataset.from_list(rows), processing_class=data.tokenizer)
        peer.train()
    return peer.state.log_history[0]["grad_norm"]


def kernels(case: Case, model: PeftModel, data: SessionDataModule, pairs: Pairs) -> float:
    """Written by hand on TRL's chunked head: one unpadded pass for each side, and the head on targets alone."""
    decoder, head = model.get_base_model().model, model.get_output_embeddings().weight

    def logprob(side: Span) -> torch.Tensor:
        ids = torch.tensor(side.path.astype(np.int64), device=case.device)
        with torch.autocast(case.device, torch.bfloat16, enabled=case.bf16):
            hidden = decoder(input_ids=ids[None, :-1], use_cache=False).last_hidden_state[0, side.start - 1 :]
            return ChunkedLogProbFunction.apply(hidden, head, None, ids[side.start :], 1.0, 2048, None, 1.0, ())[
                0
            ].sum()

    for chosen, rejected in pairs:
        with torch.no_grad(), model.disable_adapter():
            reference = logprob(chosen) - logprob(rejected)
        (
            -torch.nn.functional.logsigmoid(0.1 * (logprob(chosen) - logprob(rejected) - reference)) / len(pairs)
        ).backward()
    return torch.nn.utils.get_total_norm([one.grad for one in model.parameters() if one.grad is not None]).item()


def measure(case: Case, name: str, source: Path) -> dict[str, float]:
    tokenizer, model = workloads.build_tokenizer(case, source), build_model(case)
    with tempfile.TemporaryDirectory() as folder:
        path = workloads.write(Path(folder, "pairs.jsonl"), pairs_of(workloads.step_sessions(case, source)))
        options = {"sessions_per_step": case.sessions, "max_length": LONGEST, "cache_dir": folder}
        (batch,) = (
            data := SessionDataModule(path, tokenizer, pairs=True, privacy="none", **options)
        ).train_dataloader()
        pairs, start = [[turn.student for turn in segment.turns] for segment in batch.segments], now()
        norm = {"ours": ours, "trainer": trainer, "kernels": kernels}[name](case, model, data, pairs)
    sizes = {"pairs": len(pairs), "tokens_a_side": int(np.mean([chosen.stop for chosen, _ in pairs]))}
    return {
        "seconds": now() - start,
        "grad_norm": norm,
        "peak_gb": peak_memory(torch.device(case.device)) / 1e9,
    } | sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path)
    case, results = Case("retail", ("ours", "trainer", "kernels"), sessions=4), {}
    if torch.cuda.is_available():
        case = Case("retail", case.contenders, 8, "Qwen3-0.6B", 28, "cuda", checkpointing=True)
    for name in case.contenders:
        results[name] = in_own_process(measure, case, name, parser.parse_args().workloads)
        print(name, results[name], flush=True)
        assert math.isclose(
            results[name]["grad_norm"], results["ours"]["grad_norm"], rel_tol=0.05 if case.bf16 else 1e-3
        )
    (RESULTS / f"dpo_{case.device}.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
