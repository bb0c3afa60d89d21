"""Time `evaluate task=hints` against a training epoch on the same sessions: `python -m benchmarks.hints DIR`."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.reading import RESULTS, timed
from benchmarks.setups import Case, build_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path)
    source, results = parser.parse_args().workloads, []
    for name, count in (("retail", 8), ("airline", 16)):
        case = Case(name, (), sessions=count)
        sessions = workloads.step_sessions(case, source)
        flagged = [message for session in sessions for message in session["messages"] if "hint" in message]
        for message in flagged:  # Two wordings, as `curate` writes by rule. The placebo is a third pass.
            message["hint_candidates"] = [message["hint"], f"Before you go on: {message['hint']}"]
        with tempfile.TemporaryDirectory() as folder:
            for part in (build_model(case).unload(), workloads.build_tokenizer(case, source)):
                part.save_pretrained(f"{folder}/base")
            path, model = workloads.write(Path(folder, "sessions.jsonl"), sessions), f"model.name={folder}/base"
            scoring, _ = timed(
                "-m", "rwx_lightning.evaluate", "task=hints", f"input={path}", f"output={folder}/out", model
            )
            options = [
                "trainer.max_epochs=1",
                "privacy=none",
                "data.val_fraction=0",
                "logger=none",
                f"data.cache_dir={folder}/cache",
                f"run_dir={folder}/run",
            ]
            epoch, _ = timed("-m", "rwx_lightning.train", f"data.path={path}", model, *options)
        figures = {"scoring_seconds": round(scoring), "epoch_seconds": round(epoch), "share": round(scoring / epoch, 2)}
        results.append({"workload": name, "sessions": count, "flagged_turns": len(flagged)} | figures)
        print(results[-1], flush=True)
    (RESULTS / "hints.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
