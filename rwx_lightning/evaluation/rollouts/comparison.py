"""The figures of one model's sessions, and how they differ from a baseline's on the same trials."""

from pathlib import Path
from typing import NamedTuple

from rwx_lightning.evaluation.rollouts.playing import facts_of
from rwx_lightning.evaluation.tool_errors.tally import Tally
from rwx_lightning.reports.verdicts import Verdict
from rwx_lightning.sessions.schema import Json, Session


class Played(NamedTuple):
    """One model's sessions, in the order of their trials."""

    name: str
    sessions: list[Session]

    @classmethod
    def read(cls, name: str, path: Path) -> "Played":
        return cls(name, [Session.model_validate_json(line) for line in path.read_bytes().splitlines()])

    @property
    def incomplete(self) -> int:
        return sum(session.outcome == "incomplete" for session in self.sessions)

    def figures(self) -> Json:
        return {"model": self.name, "incomplete": self.incomplete} | _tally(self.sessions).results()


class Pair(NamedTuple):
    """The sessions of one trial."""

    baseline: Session
    model: Session

    @property
    def gain(self) -> int:
        """1 if only the model succeeded, -1 if only the baseline did, and otherwise 0."""
        return (self.model.outcome == "success") - (self.baseline.outcome == "success")


class Comparison:
    """A model against a baseline, on the trials that both completed."""

    def __init__(self, model: Played, baseline: Played) -> None:
        pairs = [Pair(*sessions) for sessions in zip(baseline.sessions, model.sessions, strict=True)]
        pairs = [pair for pair in pairs if all(session.outcome != "incomplete" for session in pair)]
        self.changed = [pair for pair in pairs if pair.gain]
        of_model = _tally([pair.model for pair in pairs])
        of_baseline = _tally([pair.baseline for pair in pairs])
        self.changes = of_model.changes_from(of_baseline)
        self.success = of_model.success_against(of_baseline)  # None if either has no outcomes.

    @property
    def verdict(self) -> Verdict:
        return self.success.verdict if self.success else "unclear"


def _tally(sessions: list[Session]) -> Tally:
    """Calls and results that a task's prompt holds are not the model's, and are left out."""
    tally = Tally(error_patterns={})
    for session in sessions:
        if session.outcome != "incomplete":
            request_onwards = session.messages[facts_of(session)["prompt_messages"] :]
            tally.add(session.model_copy(update={"messages": request_onwards}))
    return tally
