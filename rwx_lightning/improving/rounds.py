"""The rounds. Each trains the default recipe and its matched baseline, and promotes one only if it is better."""

import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rwx_lightning.console import tell
from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import SESSIONS_FILE
from rwx_lightning.files import whole_file
from rwx_lightning.improving.commands import Commands
from rwx_lightning.improving.contests import Contest, Model, Result, TaskContest, TurnContest
from rwx_lightning.improving.stages import run_stage
from rwx_lightning.routing.turns import Treatment, trained_turns, why_left_out
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.improving import ImproveSettings

BEST = "best"
OPSD = "opsd"
RFT = "rft"

_PROMOTED_FROM = "promoted_from.txt"  # In `best/`. It names the run, and shows that `improve` made the folder.


@dataclass
class Round:
    """What one round found."""

    number: int
    start: Model
    turns: Counter[Treatment]  # That there were to learn from.
    models: dict[str, Model] = field(default_factory=dict)  # By experiment, as are the results.
    against_start: dict[str, Result] = field(default_factory=dict)
    opsd_against_rft: Result | None = None
    promoted: Model | None = None


class Rounds:
    """Every stage that has finished is skipped, so running again resumes."""

    def __init__(self, settings: ImproveSettings) -> None:
        self._settings = settings
        self._output = settings.output.resolve()
        self._best = self._output / BEST
        self._require_nothing_to_lose()
        self._commands = Commands(settings)
        contest = TaskContest if settings.plays_tasks else TurnContest
        self._contest: Contest = contest(settings, self._commands)

    def run(self) -> list[Round]:
        model = Model("the starting model", self._settings.model.name, self._output / "start")
        rounds = []
        for number in range(1, self._settings.rounds + 1):
            rounds.append(self._round(number, model))
            if promoted := rounds[-1].promoted:
                model = promoted
            tell(f"Round {number}: {promoted.label if promoted else 'no model'} is promoted.")
        if any(found.promoted for found in rounds):
            self._promote(model)
        return rounds

    def _require_nothing_to_lose(self) -> None:
        if self._best.exists() and not (self._best / _PROMOTED_FROM).is_file():
            raise InputError(f"output: {self._best} holds something else, and would be lost; name a new output.")
        if (self._output / f"round-{self._settings.rounds + 1}").exists():
            raise InputError(f"rounds: {self._output} has more rounds than that; raise it, or name a new output.")
        given = {"model.name": Path(self._settings.model.name).expanduser(), "input": self._settings.input}
        for key, path in given.items():
            if path.exists() and path.resolve().is_relative_to(self._output):
                raise InputError(f"output: {key} is inside it, and could be overwritten; name a new output.")
        if self._output.is_relative_to(self._settings.input.resolve()):
            raise InputError("output: it is inside the input, and would be read as input; name a place outside.")

    def _round(self, number: int, start: Model) -> Round:
        folder = self._output / f"round-{number}"
        sessions = self._contest.collect(start, number, folder / "collected")
        curated = run_stage(f"Round {number}: curate", self._commands.curate(sessions), sessions, folder / "curated")
        curated /= SESSIONS_FILE
        if not (self._settings.plays_tasks or _has_a_flag(curated)):
            raise InputError("input: no turn is flagged, so the models could not be compared; set a judge, or env.")
        found = Round(number, start, _turns_to_learn_from(curated))

        for experiment in _experiments(found.turns):
            command = self._commands.train(experiment, start.name, curated, self._contest.val_fraction)
            run = run_stage(f"Round {number}: train {experiment}", command, curated, folder / experiment)
            model = Model(f"round {number} {experiment}", str(run), folder / f"{experiment}-held-out")
            found.models[experiment] = model
            found.against_start[experiment] = self._contest.compare(
                model, start, curated, folder / f"{experiment}-against-start"
            )
        if found.models.keys() == {OPSD, RFT}:
            found.opsd_against_rft = self._contest.compare(
                found.models[OPSD], found.models[RFT], curated, folder / "opsd-against-rft"
            )

        gains = {
            name: result.change["value"] or 0
            for name, result in found.against_start.items()
            if result.verdict == "better"
        }
        if gains:
            found.promoted = found.models[max(gains, key=gains.__getitem__)]
        return found

    def _promote(self, model: Model) -> None:
        """`best/` also says what the model and its ancestors trained on, so that `evaluate` can hold that out."""
        run = RunFolder(Path(model.name))
        with whole_file(self._best) as draft:
            shutil.copytree(run.model, draft)
            RunFolder(draft).write_trained_sessions(sorted(run.all_trained_sessions() or ()))
            (draft / _PROMOTED_FROM).write_text(f"{run.path.relative_to(self._output)}\n")


def _read(curated: Path) -> Iterator[Session]:
    with curated.open("rb") as lines:
        yield from map(Session.model_validate_json, lines)


def _has_a_flag(curated: Path) -> bool:
    return any(message.is_bad_turn for session in _read(curated) for message in session.messages)


def _turns_to_learn_from(curated: Path) -> Counter[Treatment]:
    turns: Counter[Treatment] = Counter()
    for session in _read(curated):
        if why_left_out(session) is None:
            turns.update(trained_turns(session).values())
    return turns


def _experiments(turns: Counter[Treatment]) -> list[str]:
    """Both recipes need a turn to imitate. With no hints, they are the same."""
    if not turns[Treatment.IMITATE]:
        return []
    if not turns[Treatment.CORRECT]:
        return [RFT]
    return [RFT, OPSD]
