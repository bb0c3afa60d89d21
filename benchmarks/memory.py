"""`python -m benchmarks.memory`: what a step adds to the memory of a rank, beside peer A and `preview`'s estimate."""

import json
import os
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import contender, workloads
from benchmarks.options import suite_parser
from benchmarks.setups import Case
from rwx_lightning.distributed.launch import rank_environments
from rwx_lightning.distributed.rank_processes import run_ranks


def long_session(tokens: int, **changes: Any) -> Case:
    return Case(f"unrelated_{tokens}", ("ours",), 1, checkpointing=True, is_default_recipe=True, **changes)


_WIDE = partial(long_session, shape="Qwen3-8B, small vocabulary", layers=2, max_tokens=1024)
_NARROW = partial(long_session, layers=4, max_tokens=8192)
_SPLIT = partial(long_session, shape="Qwen3-0.6B, small vocabulary", layers=6, max_tokens=32_768)
_GPU = partial(long_session, shape="Qwen3-8B", layers=36, device="cuda", max_tokens=32_768)

SUITES = {
    "cpu": {
        # The growth with length. The budget is scaled down with the sessions, so that both are beyond it.
        "wide_2048": _WIDE(2048),
        "wide_4096": _WIDE(4096),
        "wide_2048_A": replace(_WIDE(2048), contenders=("A",)),
        "wide_4096_A": replace(_WIDE(4096), contenders=("A",)),
        "wide_2048_within_budget": _WIDE(2048, max_tokens=2100),
        # Context parallelism.
        **{f"split_{ranks}": _SPLIT(3000, ranks=ranks) for ranks in (1, 2, 4)},
        # Other shapes, for the estimate.
        "smollm2_short": _NARROW(2000, layers=12),
        "glm5": _NARROW(4000, shape="narrow GLM-5", max_tokens=4096),
        "qwen3_5": _NARROW(4000, shape="narrow Qwen3.5", max_tokens=4096),
    },
    "gpu": {
        "131072": _GPU(131_072),
        "65536": _GPU(65_536),
        "65536_A": replace(_GPU(65_536), contenders=("A",)),
        "32768": _GPU(32_768),
        "32768_A": replace(_GPU(32_768), contenders=("A",)),
    },
}


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _reset_peak(device: str) -> int:
    """Returns the bytes now in use."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.memory_allocated()
    Path("/proc/self/clear_refs").write_text("5")
    return _resident("VmRSS")


def _peak(device: str) -> int:
    return torch.cuda.max_memory_allocated() if device == "cuda" else _resident("VmHWM")


def measure(case: Case, workload_folder: Path, output: Path) -> None:
    """Runs in each rank's process, and writes that rank's figures."""
    with contender.stepping(case, case.contenders[0], workload_folder) as step:
        step(workloads.unrelated(2, 200))
        before = _reset_peak(case.device)
        figures = step(workloads.step_sessions(case, workload_folder))
        peak = _peak(case.device)
    figures |= {"added_gb": (peak - before) / 1e9, "peak_gb": peak / 1e9}
    (output / f"{os.environ['RANK']}.json").write_text(json.dumps(figures))


def of_fullest_rank(case: Case, workload_folder: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run_ranks(partial(measure, case, workload_folder, Path(folder)), rank_environments(case.ranks))
        of_ranks = [json.loads(path.read_text()) for path in Path(folder).iterdir()]
    return max(of_ranks, key=lambda figures: figures["added_gb"])


def main() -> None:
    options = suite_parser(__doc__, SUITES).parse_args()
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # So that glibc returns each tensor's memory when it is freed.

    path = options.output / f"memory_{options.suite}.json"
    results = json.loads(path.read_text()) if options.only and path.exists() else {}
    for name in options.only or SUITES[options.suite]:
        results[name] = of_fullest_rank(SUITES[options.suite][name], options.workloads)
        path.write_text(json.dumps(results, indent=1) + "\n")
        print(name, ", ".join(f"{key} {value:.4g}" for key, value in results[name].items()), flush=True)


if __name__ == "__main__":
    main()
