"""The two ways to compare models on what they were not trained on: by playing tasks, or by writing turns again."""

import json
from pathlib import Path
from typing import NamedTuple, Protocol

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import GENERATIONS_FILE, SESSIONS_FILE
from rwx_lightning.evaluation.regenerate.comparison import ALL_FLAGGED
from rwx_lightning.evaluation.regenerate.generations import read_generations
from rwx_lightning.evaluation.rollouts.comparison import Played
from rwx_lightning.evaluation.rollouts.report import findings_of
from rwx_lightning.files import new_file
from rwx_lightning.improving.commands import Commands
from rwx_lightning.improving.held_out import write_split
from rwx_lightning.improving.stages import run_stage
from rwx_lightning.reports.estimates import Estimate
from rwx_lightning.reports.findings import REPORT_FILE, RESULTS_FILE
from rwx_lightning.reports.verdicts import Verdict
from rwx_lightning.settings.improving import ImproveSettings

_UNKNOWN = Estimate(value=None, interval=None)
_MAX_INCOMPLETE_SHARE = 0.05
_SEEDS_PER_RUN = 128  # More than there may be rounds, so that no two collections share a seed.


class Model(NamedTuple):
    """A model in the contest."""

    label: str  # Such as "round 2 opsd".
    name: str  # As `model.name` takes it.
    folder: Path  # For what it writes on the held-out data.


class Result(NamedTuple):
    """How one model did against another."""

    score: Estimate
    baseline_score: Estimate
    change: Estimate
    verdict: Verdict
    page: Path


class Contest(Protocol):
    """Where sessions come from, and how two models are compared."""

    measure: str
    val_fraction: float  # The share of the sessions that training must leave out.

    def collect(self, model: Model, number: int, folder: Path) -> Path:
        """The sessions for this round to learn from."""

    def compare(self, model: Model, baseline: Model, curated: Path, folder: Path) -> Result:
        """The page of the comparison goes in `folder`."""


class TaskContest:
    """Each model plays the held-out tasks once, with the same seeds."""

    measure = "task success"
    val_fraction = 0.0

    def __init__(self, settings: ImproveSettings, commands: Commands) -> None:
        self._commands = commands
        self._seed = _SEEDS_PER_RUN * settings.seed
        self._training, self._held_out = write_split(settings)

    def collect(self, model: Model, number: int, folder: Path) -> Path:
        self._played(model)  # A fault in the held-out tasks should show before any training.
        command = self._commands.play(model.name, self._training, self._seed + number)
        return (
            run_stage(f"Round {number}: collect", command, self._training, folder, _require_most_played) / SESSIONS_FILE
        )

    def compare(self, model: Model, baseline: Model, curated: Path, folder: Path) -> Result:
        findings = findings_of(self._played(model), self._played(baseline))
        findings.write(folder)
        results = findings.results
        scores = results["task_success"], results["baseline"]["task_success"]
        return Result(*scores, results["change"]["task_success"], results["verdict"], folder / REPORT_FILE)

    def _played(self, model: Model) -> Played:
        command = self._commands.play(model.name, self._held_out, self._seed)
        run_stage(f"Held-out tasks: {model.label}", command, self._held_out, model.folder, _require_most_played)
        played = Played.read(model.label, model.folder / SESSIONS_FILE)
        if not any(session.outcome in ("success", "failure") for session in played.sessions):
            raise InputError("env: models are compared by reward, so the class needs a method get_reward.")
        return played


def _require_most_played(folder: Path) -> None:
    played = Played.read("", folder / SESSIONS_FILE)
    if played.incomplete > _MAX_INCOMPLETE_SHARE * len(played.sessions):
        raise InputError(
            f"{played.incomplete:,} of {len(played.sessions):,} sessions could not be played; "
            "mend the cause above, and run again to resume."
        )


class TurnContest:
    """Both models write again the flagged turns of the sessions that training held out."""

    measure = "share of right actions"

    def __init__(self, settings: ImproveSettings, commands: Commands) -> None:
        assert isinstance(settings.held_out, float)
        self.val_fraction = settings.held_out
        self._logs = settings.input
        self._commands = commands
        self._generations: dict[Model, Path] = {}  # Of each model that has been compared.

    def collect(self, model: Model, number: int, folder: Path) -> Path:
        return self._logs

    def compare(self, model: Model, baseline: Model, curated: Path, folder: Path) -> Result:
        saved = None
        if model in self._generations and baseline in self._generations:
            saved = self._paired_generations(model, baseline, folder.with_suffix(".jsonl"))
        command = self._commands.regenerate(model.name, baseline.name, curated, saved)
        run_stage(f"Held-out turns: {model.label} against {baseline.label}", command, curated, folder)
        self._generations.setdefault(model, folder / GENERATIONS_FILE)

        results = json.loads((folder / RESULTS_FILE).read_bytes())
        figures = results["by_evidence"].get(ALL_FLAGGED, {}).get("right_action")
        if figures is None or not results["held_out"]:
            return Result(_UNKNOWN, _UNKNOWN, _UNKNOWN, "unclear", folder / REPORT_FILE)
        # A model that swaps old mistakes for new ones is "mixed", and is not promoted.
        verdict: Verdict = "unclear" if results["verdict"] == "mixed" else results["verdict"]
        return Result(figures["model"], figures["baseline"], figures["change"], verdict, folder / REPORT_FILE)

    def _paired_generations(self, model: Model, baseline: Model, path: Path) -> Path:
        """The replies that both have already written, as the two sides of one comparison."""
        with new_file(path, "output") as file:
            for condition, side in (("baseline", baseline), ("model", model)):
                for generation in read_generations(self._generations[side]):
                    if generation.condition == "model":
                        file.write(generation.model_copy(update={"condition": condition}).line())
        return path
