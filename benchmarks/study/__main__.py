"""`make study`: run every arm with the product's commands, then write the figures. Running it again resumes."""

import argparse
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import played, run_command
from benchmarks.reading import RESULTS
from benchmarks.study import results
from benchmarks.study.ablations import with_placebos, without_flags
from benchmarks.study.environment import tasks
from benchmarks.workloads import write
from rwx_lightning.evaluation.rollouts.comparison import Played


class Preset(NamedTuple):
    model: str
    sessions: int  # Collected for each training run.
    held_out_tasks: int
    tasks_on_unseen_tools: int


PRESETS = {
    "cpu": Preset("ibm-granite/granite-4.0-350m", 128, 112, 48),
    "gpu": Preset("Qwen/Qwen3-1.7B", 2048, 1024, 512),
}
SEEDS = (0, 1, 2)  # Of the headline. The other arms take the first.
NO_THINKING = "+model.template_kwargs.enable_thinking=false"
PLAYING = ["rollouts.max_turns=6", "rollouts.max_new_tokens=64", "rollouts.concurrency=160", "model.max_length=896"]


class Study:
    def __init__(self, preset: Preset, folder: Path, split: str) -> None:
        self._preset = preset
        self._folder = folder
        self._split = split
        tested = tasks(f"{split}-tasks", preset.held_out_tasks) + tasks(f"{split}-tools", preset.tasks_on_unseen_tools)
        self._tested = write(folder / f"{split}.jsonl", tested)

    def run(self) -> dict[str, list[Played]]:
        """Each arm's sessions on the tested tasks, by seed. Every arm goes on from one round of imitation."""
        first_sessions = self._curate("stock", self._collect(self._preset.model, "Service", seed=0, draw=1))
        start = self._train("start", "rft", first_sessions, None, seed=0)
        arms: dict[str, list[Played]] = {}
        for seed in SEEDS:
            sessions = self._collect(start, "ServiceWithHints", seed, draw=10 * seed + 2)
            recipes = {"rft": ("rft", sessions), "opsd": ("opsd", sessions)}
            if seed == SEEDS[0]:
                unflagged = write(self._folder / "unflagged.jsonl", without_flags(sessions))
                recipes["rule"] = "opsd", self._curate("start", unflagged)
                recipes["placebo"] = "opsd", write(self._folder / "placebo.jsonl", with_placebos(sessions, seed))
                recipes["post"] = "opsd_post", sessions
            for arm, (experiment, data) in recipes.items():
                run = self._train(arm, experiment, data, start, seed)
                output = self._folder / f"{self._split}-{arm}@{seed}"
                arms.setdefault(arm, []).append(self._play(run, "Service", self._tested, output, seed))
        return arms

    def _play(self, model: Path | str, environment: str, chosen: Path, output: Path, seed: int) -> Played:
        given = f"env=benchmarks.study.environment.{environment}", f"model.name={model}", f"seed={seed}"
        return played(output.name, chosen, output, *given, *PLAYING, NO_THINKING)

    def _collect(self, model: Path | str, environment: str, seed: int, draw: int) -> Path:
        """The model's own sessions, on tasks that are new in each draw."""
        chosen = write(self._folder / f"train-{draw}.jsonl", tasks("train", self._preset.sessions, draw))
        output = self._folder / f"collected-{draw}"
        self._play(model, environment, chosen, output, seed)
        return output / "sessions.jsonl"

    def _curate(self, name: str, sessions: Path) -> Path:
        output = self._folder / f"curated-{name}"
        run_command("curate", f"input={sessions}", f"output={output}", unless=output / "report.html")
        return output / "sessions.jsonl"

    def _train(self, arm: str, experiment: str, data: Path, start: Path | None, seed: int) -> Path:
        run = self._folder / f"train-{arm}@{seed}"
        model = f"model.name={self._preset.model}", f"peft.start_from={start or 'null'}", NO_THINKING
        given = f"+experiment={experiment}", f"data.path={data}", f"seed={seed}", f"run_dir={run}"
        quick = "data.val_fraction=0", "logger=none", "model.activation_checkpointing=false"
        run_command("train", *model, *given, *quick, unless=run / "model")
        return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="run test once, and never tune on it")
    parser.add_argument("--folder", type=Path, default=Path("outputs/study"))
    options = parser.parse_args()
    folder = options.folder.resolve() / options.preset
    folder.mkdir(parents=True, exist_ok=True)
    preset = PRESETS[options.preset]

    arms = Study(preset, folder, options.split).run()
    is_headline = (options.preset, options.split) == ("cpu", "test")
    facts = {"split": options.split, "preset": preset._asdict()}
    results.write(arms, facts, (RESULTS if is_headline else folder) / "study.json")


if __name__ == "__main__":
    main()
