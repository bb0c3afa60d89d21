"""Time `curate` by rule, and how busy it keeps its judges: `python -m benchmarks.curation WORKLOAD.jsonl...`."""

import argparse
import json
import random
import tempfile
import time
from itertools import islice, product
from pathlib import Path

from benchmarks.reading import RESULTS, repeated, timed
from tests.servers import ScriptedJudge, serving

SESSIONS_BY_RULE = (600, 6000)
JUDGED_SESSIONS = 1500
CONCURRENCY = 32
JUDGE_SECONDS = (0.5, 1.5)  # The judge takes a random time in this range.


def _without_labels(message: dict) -> dict:
    return {key: value for key, value in message.items() if key not in ("hint", "is_bad_turn")}


def _write_raw(workloads: list[Path], path: Path, count: int) -> None:
    with path.open("w") as file:
        for number, session in enumerate(islice(repeated(workloads), count)):
            messages = [_without_labels(message) for message in session["messages"]]
            messages[1]["content"] += f" ({number})"  # Otherwise the judges' cache would answer for the copies.
            file.write(json.dumps(session | {"messages": messages}) + "\n")


def _occupancy(arguments: list[str]) -> float:
    """The mean share of the allowed requests in flight, from the first request to the last answer."""
    judge = ScriptedJudge()
    starts = []
    stops = []

    def slowly(path: str, request: dict) -> object:
        starts.append(time.perf_counter())
        answer = judge(path, request)
        judge.requests.clear()
        time.sleep(random.uniform(*JUDGE_SECONDS))
        stops.append(time.perf_counter())
        return answer

    with serving(slowly) as address:
        timed(*arguments, f"judge.base_url={address}", "judge.model=scripted", f"judge.concurrency={CONCURRENCY}")
    seconds_in_flight = sum(stops) - sum(starts)
    elapsed = max(stops) - min(starts)
    return seconds_in_flight / elapsed / CONCURRENCY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path, nargs="+")
    workloads = parser.parse_args().workloads
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "raw.jsonl")
        command = ["-m", "rwx_lightning.curate", f"input={path}", f"output={folder}/out"]
        for privacy, count in product(("drop", "pseudonymize"), SESSIONS_BY_RULE):
            _write_raw(workloads, path, count)
            seconds, peak_mb = timed(*command, f"privacy={privacy}")
            figures = {"sessions_per_second": round(count / seconds), "peak_mb": round(peak_mb)}
            results.append({"sessions": count, "privacy": privacy} | figures)
            print(results[-1], flush=True)

        _write_raw(workloads, path, JUDGED_SESSIONS)
        occupancy = _occupancy([*command, "privacy=pseudonymize"])
        results.append({"sessions": JUDGED_SESSIONS, "concurrency": CONCURRENCY, "occupancy": round(occupancy, 3)})
        print(results[-1])
    (RESULTS / "curation.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
