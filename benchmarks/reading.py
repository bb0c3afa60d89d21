"""Time `convert` against `json.loads` alone: `python -m benchmarks.reading WORKLOAD.jsonl...`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results")
CASES = [("sessions", 100), ("sessions", 1000), ("requests", 100), ("requests", 1000)]  # Records, and megabytes.
PARSE_ONLY = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def timed(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of a Python process, start-up included."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def repeated(workloads: list[Path]) -> Iterator[dict[str, Any]]:
    """The workloads' sessions without end, each copy under a new id."""
    sessions = []
    for path in workloads:
        sessions += map(json.loads, path.read_bytes().splitlines())
    for copy in count():
        for session in sessions:
            yield session | {"id": f"{session['id']}-{copy}"}


def _requests(session: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The session as a server logs it: a request for each turn, which repeats the history."""
    for index, message in enumerate(session["messages"]):
        if message["role"] == "assistant":
            request = {"messages": session["messages"][:index], "tools": session.get("tools")}
            yield {"session_id": session["id"], "request": request, "response": {"choices": [{"message": message}]}}


def _write_log(path: Path, workloads: list[Path], shape: str, megabytes: int) -> None:
    with path.open("w") as file:
        for session in repeated(workloads):
            records = [session] if shape == "sessions" else _requests(session)
            file.writelines(json.dumps(record) + "\n" for record in records)
            if file.tell() > megabytes * 1e6:
                return


def _measure(workloads: list[Path], shape: str, megabytes: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        _write_log(log, workloads, shape, megabytes)
        parsing_seconds, _ = timed("-c", PARSE_ONLY, log)
        seconds, peak_megabytes = timed("-m", "rwx_lightning.convert", f"input={log}", f"output={folder}/out.jsonl")
    return {
        "records": shape,
        "mb": megabytes,
        "seconds": round(seconds, 1),
        "json_loads_seconds": round(parsing_seconds, 1),
        "mb_per_second": round(megabytes / seconds, 1),
        "peak_mb": round(peak_megabytes, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path, nargs="+")
    workloads = parser.parse_args().workloads
    results = []
    for shape, megabytes in CASES:
        result = _measure(workloads, shape, megabytes)
        print(result, flush=True)
        results.append(result)
    (RESULTS / "reading.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
