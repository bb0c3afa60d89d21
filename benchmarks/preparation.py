"""How long it takes to get from a sessions file to the first step, against TRL's tokenization."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import workloads
from benchmarks.setups import LONGEST, Case, build_model
from rwx_lightning import SessionDataModule
from rwx_lightning.learning.meter import peak_memory
from rwx_lightning.tokenizing.cores import usable_cores

_CASE = Case("retail", (), layers=1)


def _use_one_core() -> None:
    """Each measurement has a process of its own, so this need not be undone."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def _prepare(path: Path, tokenizer) -> float:
    """Seconds from a sessions file to its first batch."""
    start = time.perf_counter()
    data = SessionDataModule(path, tokenizer, max_length=LONGEST, cache_dir=path.parent, privacy="none")
    next(iter(data.train_dataloader()))
    return time.perf_counter() - start


def _copies(sessions: list[workloads.Json], count: int):
    """Every message after the system prompt is made unlike any other, so that copies gain nothing from our cache."""
    for number, session in zip(range(count), itertools.cycle(sessions)):
        system, *messages = session["messages"]
        messages = [message | {"content": f"{number}. {message['content'] or ''}"} for message in messages]
        yield session | {"id": str(number), "messages": [system, *messages]}


def against_trl(folder: Path, name: str, count: int = 400, trl_processes: int | None = None) -> dict[str, float]:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    sessions = list(_copies(workloads.load(folder, name), count))
    tokenizer = workloads.build_tokenizer(_CASE, folder)
    model = build_model(_CASE)
    rows = [{key: session.get(key) for key in ("messages", "tools")} for session in sessions]
    dataset = Dataset.from_list(rows, on_mixed_types="use_json")
    with tempfile.TemporaryDirectory() as scratch:
        our_seconds = _prepare(workloads.write(Path(scratch) / "sessions.jsonl", sessions), tokenizer)
        settings = SFTConfig(
            scratch, max_length=None, assistant_only_loss=True, bf16=False, use_cpu=True, dataset_num_proc=trl_processes
        )
        start = time.perf_counter()
        SFTTrainer(model, settings, train_dataset=dataset, processing_class=tokenizer)
        trl_seconds = time.perf_counter() - start
    return {"sessions": count, "ours_seconds": our_seconds, "trl_seconds": trl_seconds}


def on_one_core(folder: Path, name: str, count: int) -> dict[str, float]:
    _use_one_core()
    return against_trl(folder, name, count)


def on_all_cores(folder: Path, name: str, count: int) -> dict[str, float]:
    """TRL is told to use them all too."""
    return {"cores": usable_cores()} | against_trl(folder, name, count, trl_processes=usable_cores())


def at_scale(folder: Path, count: int) -> dict[str, float]:
    """Short sessions, since the question is what grows with their number."""
    tokenizer = workloads.build_tokenizer(_CASE, folder)
    with tempfile.TemporaryDirectory() as scratch:
        path = workloads.write(Path(scratch) / "sessions.jsonl", _copies(workloads.unrelated(8, 200), count))
        first_start = _prepare(path, tokenizer)
        second_start = _prepare(path, tokenizer)  # It finds the tokens in the cache.
        return {
            "file_gb": path.stat().st_size / 1e9,
            "seconds": first_start,
            "second_start_seconds": second_start,
            "peak_gb": peak_memory(torch.device("cpu")) / 1e9,
        }


def by_turns(folder: Path, template: str, total_turns: int) -> dict[str, float]:
    """CPU seconds a session, at 100 tokens a turn, from the file to the token cache."""
    _use_one_core()
    tokenizer = workloads.build_tokenizer(_CASE, folder)
    seconds = {}
    for turns in (3, 30, 300, 3000):
        with tempfile.TemporaryDirectory() as scratch:
            sessions = workloads.unrelated(max(1, total_turns // turns), 100 * turns, turns)
            path = workloads.write(Path(scratch) / "sessions.jsonl", sessions)
            options = {"max_length": 200 * turns, "chat_template": workloads.trl_template(template)}
            start = time.process_time()
            SessionDataModule(path, tokenizer, cache_dir=scratch, privacy="none", **options).setup()
            seconds[f"cpu_seconds_at_{turns}_turns"] = (time.process_time() - start) / len(sessions)
    return seconds


def answers(folder: Path) -> dict[str, float]:
    """How long `train` takes to print its help, and to refuse a setting."""
    seconds = {}
    for name, argument in (("help_seconds", "--help"), ("setting_error_seconds", "loss.lambda=-1")):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            command = [sys.executable, "-m", "rwx_lightning.train", f"run_dir={scratch}", argument]
            subprocess.run(command, capture_output=True, check=False)
            seconds[name] = time.perf_counter() - start
    return seconds


# Each is a function, and the arguments that it takes after the data folder.
MEASUREMENTS = {
    "retail_tokens": (against_trl, "retail"),
    "airline_tokens": (against_trl, "airline"),
    "retail_one_core": (on_one_core, "retail", 2000),
    "retail_all_cores": (on_all_cores, "retail", 2000),
    "10000_sessions": (at_scale, 10_000),
    "100000_sessions": (at_scale, 100_000),
    "qwen2_5_turns": (by_turns, "qwen2_5", 12_000),
    "qwen3_turns": (by_turns, "qwen3", 3000),
    "answers": (answers,),
}
