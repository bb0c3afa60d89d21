"""`make bench`: run a suite, one process per measurement, and write its figures, table and chart."""

import json
import math
import platform
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from benchmarks import contender, preparation, report
from benchmarks.options import suite_parser
from benchmarks.setups import SHAPES, SUITES, Case

HERE = Path(__file__).parent


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _tolerance(case: Case) -> float:
    if case.bf16:
        return 0.02
    if "index_n_heads" in SHAPES[case.shape]:
        return 1e-3  # An indexer with few heads scores many keys zero, and which of those it keeps depends on the row.
    return 1e-4


def assert_same_update(case: Case, measured: dict[str, dict[str, float]]) -> None:
    if {"ours", "A"} <= set(measured):
        for key in ("loss", "grad_norm"):
            ours, theirs = measured["ours"][key], measured["A"][key]
            assert math.isclose(ours, theirs, rel_tol=_tolerance(case)), f"{key}: {ours} against {theirs}"


def main() -> None:
    parser = suite_parser(__doc__, SUITES)
    options = parser.parse_args()
    if not (options.workloads / "retail.jsonl").exists():
        parser.error(f"no retail.jsonl in {options.workloads}; docs/speed.md says what --workloads must hold")

    on_gpu = options.suite == "gpu"
    if on_gpu:
        checks = ["tests/models", "tests/objectives", "tests/generation", "-k", "cuda and not cpu", "-q", "-n", "8"]
        subprocess.run([sys.executable, "-m", "pytest", *checks], cwd=HERE.parent, check=True)

    options.output.mkdir(exist_ok=True)
    path = options.output / f"{options.suite}.json"
    results = json.loads(path.read_text()) if options.only and path.exists() else {"steps": {}, "preparation": {}}
    results["machine"] = {
        "device": torch.cuda.get_device_name()
        if on_gpu
        else f"{platform.machine()}, {torch.get_num_threads()} threads",
        **{name: version(name) for name in ("torch", "transformers", "peft", "trl")},
    }

    def keep(section: str, name: str, figures: dict[str, Any]) -> None:
        results[section][name] = figures
        path.write_text(json.dumps(results, indent=1) + "\n")

    for name, case in SUITES[options.suite].items():
        if not options.only or name in options.only:
            rate, measured = in_own_process(contender.matrix_rate, case.device), {}
            for who in case.contenders:
                measured[who] = in_own_process(contender.measure, case, who, options.workloads)
                print(f"{name}: {who} took {measured[who]['seconds']:.1f} s", flush=True)
            assert_same_update(case, measured)
            keep("steps", name, {"case": asdict(case), "matrix_rate": rate, **measured})
    for name, (function, *arguments) in preparation.MEASUREMENTS.items():
        if options.suite == "cpu" and (not options.only or name in options.only):
            keep("preparation", name, in_own_process(function, options.workloads, *arguments))

    print(report.tables(results))
    report.draw(results, path.with_suffix(".svg"))


if __name__ == "__main__":
    main()
