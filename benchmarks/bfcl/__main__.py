"""BFCL: one round of `improve` on the training and development splits, and then each model once on the test split."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from benchmarks.bfcl.package import Json
from benchmarks.bfcl.splits import tasks_by_split
from benchmarks.commands import played, run_command
from benchmarks.reading import RESULTS
from benchmarks.workloads import write
from rwx_lightning.evaluation.rollouts.comparison import Comparison, Played
from rwx_lightning.evaluation.rollouts.playing import facts_of

MODEL = "ibm-granite/granite-4.0-350m"
SIZES = {"train": 176, "dev": 64, "test": 192}
PLAYING = ["env=benchmarks.bfcl.environment.Bfcl", "rollouts.max_new_tokens=256", "rollouts.concurrency=96"]


def by_category(model: Played, tasks: list[Json]) -> dict[str, float]:
    categories = {task["id"]: task["category"] for task in tasks}
    outcomes = defaultdict(list)
    for session in model.sessions:
        outcomes[categories[facts_of(session)["task"]]].append(session.outcome == "success")
    return {category: sum(successes) / len(successes) for category, successes in sorted(outcomes.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="run test once, and never tune on it")
    parser.add_argument("--folder", type=Path, default=Path("outputs/bfcl"))
    parser.add_argument("--train", default="", help="more overrides for the training of both arms")
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    tasks = {split: of_split[: SIZES[split]] for split, of_split in tasks_by_split().items()}
    files = {split: write(folder / f"{split}.jsonl", of_split) for split, of_split in tasks.items()}

    improved = folder / "improved"
    run_command(
        "improve",
        *PLAYING,
        f"input={files['train']}",
        f"held_out={files['dev']}",
        f"output={improved}",
        f"model.name={MODEL}",
        f"train='logger=none model.activation_checkpointing=false {options.train}'",
        unless=improved / "round-1/opsd-against-rft/report.html",
    )
    if options.split == "dev":
        return

    arms = {}
    for arm, model in {"stock": MODEL, "rft": improved / "round-1/rft", "opsd": improved / "round-1/opsd"}.items():
        greedy = [*PLAYING, "rollouts.temperature=0", f"model.name={model}"]
        arms[arm] = played(arm, files["test"], folder / f"test-{arm}", *greedy)
    comparison = Comparison(arms["opsd"], arms["rft"])
    results = {
        "model": MODEL,
        "sizes": SIZES,
        "arms": {
            arm: _headline(model) | {"by_category": by_category(model, tasks["test"])} for arm, model in arms.items()
        },
        "opsd_minus_rft": comparison.changes,
        "minus_stock": {arm: Comparison(arms[arm], arms["stock"]).changes for arm in ("rft", "opsd")},
        "verdict": comparison.verdict,
    }
    (RESULTS / "bfcl.json").write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results, indent=1))


def _headline(model: Played) -> Json:
    figures = model.figures()
    return {key: figures[key] for key in ("task_success", "rate", "calls_per_session")}


if __name__ == "__main__":
    main()
