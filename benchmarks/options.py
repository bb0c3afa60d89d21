"""The command line of the benchmarks that run suites of cases."""

import argparse
from collections.abc import Collection
from pathlib import Path

import torch

_HERE = Path(__file__).parent


def suite_parser(description: str | None, suites: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--suite", choices=suites, default="gpu" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", nargs="+", help="measure these cases again and keep the others' figures")
    parser.add_argument("--workloads", type=Path, default=_HERE.parents[1] / "shared/data/workloads")
    parser.add_argument("--output", type=Path, default=_HERE / "results")
    return parser
