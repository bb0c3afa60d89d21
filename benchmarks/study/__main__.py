"""`make study`: run every arm, then write the figures and the chart. Running it again continues where it stopped."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.reading import RESULTS
from benchmarks.study import results
from benchmarks.study.loop import Loop, Preset

PRESETS = {
    "cpu": Preset("ibm-granite/granite-4.0-350m", sessions=128, tested=(112, 48), jobs=2),
    "gpu": Preset("Qwen/Qwen3-1.7B", sessions=2048, tested=(1024, 512), jobs=1),
}
SEEDS = (0, 1, 2)  # Of the headline. The other arms take the first.
RFT, OPSD = "+experiment=rft", "+experiment=opsd"


def arm(loop: Loop, name: str, seed: int, data: Path, start: Path | None, *overrides: str) -> None:
    run = loop.train(f"{name}@{seed}", data, start, seed, *overrides)
    loop.test(f"{name}@{seed}", run, seed)


def at_once(tasks: list[partial]) -> list:
    with ThreadPoolExecutor(len(tasks)) as pool:
        return list(pool.map(lambda task: task(), tasks))


def run_arms(loop: Loop) -> None:
    """Round 1 starts from the stock model, with hints by rule. Round 2 starts from its RFT, with scripted hints."""
    by_rule, _ = at_once([partial(loop.with_rule_hints, 0), partial(loop.test, "stock@0", None, 0)])
    first_round = {"rft": (by_rule, RFT), "opsd": (by_rule, OPSD), "placebo": (loop.with_placebos(0), OPSD)}
    first_round["post"] = by_rule, "+experiment=opsd_post"
    at_once([partial(arm, loop, name, 0, data, None, recipe) for name, (data, recipe) in first_round.items()])

    start = loop.folder / "train-rft@0"
    data = at_once([partial(loop.with_fix_hints, start, seed) for seed in SEEDS])
    arms = [(name, seed, recipe) for seed in SEEDS for name, recipe in (("rft_2", RFT), ("opsd_2", OPSD))]
    at_once([partial(arm, loop, name, seed, data[seed], start, recipe) for name, seed, recipe in arms])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="run test once, and never tune on it")
    parser.add_argument("--folder", type=Path, help="outputs/study-PRESET by default")
    options = parser.parse_args()
    preset = PRESETS[options.preset]
    loop = Loop(preset, (options.folder or Path(f"outputs/study-{options.preset}")).resolve(), options.split)
    loop.folder.mkdir(parents=True, exist_ok=True)
    begun, settings = loop.folder / "preset.json", json.dumps(asdict(preset))
    if begun.exists() and begun.read_text() != settings:
        parser.error(f"{loop.folder} was begun with other settings; name a new --folder")
    begun.write_text(settings)

    run_arms(loop)
    is_headline = (options.preset, options.split) == ("cpu", "dev")
    results.write(loop, (RESULTS if is_headline else loop.folder) / "study.json")


if __name__ == "__main__":
    main()
