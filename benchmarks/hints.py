"""Time `evaluate task=hints` against a training epoch on the same sessions: `python -m benchmarks.hints DIR`."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.reading import RESULTS, timed
from benchmarks.setups import Case, build_model

SESSIONS_BY_WORKLOAD = {"retail": 8, "airline": 16}


def _add_second_wordings(sessions: list[dict]) -> int:
    """Give each hint two wordings, as `curate` does by rule. Returns the number of hints."""
    flagged = 0
    for session in sessions:
        for message in session["messages"]:
            if "hint" in message:
                message["hint_candidates"] = [message["hint"], f"Before you go on: {message['hint']}"]
                flagged += 1
    return flagged


def _measure(workload: str, session_count: int, source: Path, folder: Path) -> dict:
    case = Case(workload, (), sessions=session_count)
    sessions = workloads.step_sessions(case, source)
    flagged = _add_second_wordings(sessions)  # With its placebo, each turn is scored under three hints.
    path = workloads.write(folder / "sessions.jsonl", sessions)
    build_model(case).unload().save_pretrained(f"{folder}/base")
    workloads.build_tokenizer(case, source).save_pretrained(f"{folder}/base")
    model = f"model.name={folder}/base"

    scoring = ["task=hints", f"input={path}", f"output={folder}/out", model]
    scoring_seconds, _ = timed("-m", "rwx_lightning.evaluate", *scoring)
    training = [
        f"data.path={path}",
        model,
        "trainer.max_epochs=1",
        "privacy=none",
        "data.val_fraction=0",
        "logger=none",
        f"data.cache_dir={folder}/cache",
        f"run_dir={folder}/run",
    ]
    epoch_seconds, _ = timed("-m", "rwx_lightning.train", *training)
    return {
        "workload": workload,
        "sessions": session_count,
        "flagged_turns": flagged,
        "scoring_seconds": round(scoring_seconds),
        "epoch_seconds": round(epoch_seconds),
        "share": round(scoring_seconds / epoch_seconds, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path)
    source = parser.parse_args().workloads
    results = []
    for workload, session_count in SESSIONS_BY_WORKLOAD.items():
        with tempfile.TemporaryDirectory() as folder:
            results.append(_measure(workload, session_count, source, Path(folder)))
        print(results[-1], flush=True)
    (RESULTS / "hints.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
