"""Time one contender on one case. Called in a fresh process, so that its peak memory is its own."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks import ours, peers, workloads
from benchmarks.clock import now
from benchmarks.setups import LONGEST, Case, build_model
from rwx_lightning import SessionDataModule
from rwx_lightning.learning.meter import peak_memory

Step = Callable[[list[workloads.Json]], dict[str, float]]

CONTENDERS = {
    "ours": ours.step,
    "A": peers.strongest,
    "sft": peers.sft,
    "plain_sft": peers.plain_sft,
    "sft_packed": partial(peers.sft, packing=True),
    "sdft": peers.sdft,
}


@contextmanager
def stepping(case: Case, contender: str, folder: Path) -> Iterator[Step]:
    """Builds the case's model, and yields a function that takes one step on some sessions."""
    if contender == "plain_sft":  # TRL trains under its own copy of the template.
        case = replace(case, template=f"{case.template}_training")
    tokenizer, model = workloads.build_tokenizer(case, folder), build_model(case)
    with tempfile.TemporaryDirectory() as scratch:

        def step(sessions: list[workloads.Json]) -> dict[str, float]:
            data = SessionDataModule(
                workloads.write(Path(scratch) / "step.jsonl", sessions),
                tokenizer,
                sessions_per_step=len(sessions),
                max_tokens=case.max_tokens,
                max_length=LONGEST,
                cache_dir=scratch,
                privacy="none",
                **{} if case.is_default_recipe else {"focus": "turn", "earlier_hints": True},
            )
            return CONTENDERS[contender](case, model, data)

        yield step


def measure(case: Case, contender: str, folder: Path) -> dict[str, float]:
    with stepping(case, contender, folder) as step:
        start = now()
        # On a GPU the step itself is the warm-up, so that no kernel is compiled while it is timed.
        step(workloads.step_sessions(case, folder) if case.device == "cuda" else workloads.unrelated(2, 200))
        warm_up = now() - start
        result = step(workloads.step_sessions(case, folder))
    return result | {"warm_up_seconds": warm_up, "peak_gb": peak_memory(torch.device(case.device)) / 1e9}


def matrix_rate(device: str) -> float:
    """The best of ten large square matrix products, in operations a second."""
    size, dtype = (8192, torch.bfloat16) if device == "cuda" else (2048, torch.float32)
    left, right, product = torch.randn(3, size, size, dtype=dtype, device=device)
    times = []
    for _ in range(10):
        start = now()
        torch.mm(left, right, out=product)
        times.append(now() - start)
    return 2 * size**3 / min(times)
