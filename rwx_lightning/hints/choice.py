"""Choose a flagged turn's wording: by its effect on the mistake and, for a call, by what the teacher then writes."""

from typing import NamedTuple

from rwx_lightning.hints.acceptance import NO_CALL, Mistake
from rwx_lightning.hints.check import CANNOT_TRY, Case
from rwx_lightning.hints.scores import Score, Trial
from rwx_lightning.sessions.hinting import is_made_by_rule, wordings
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.settings.evaluation import HintSettings
from rwx_lightning.tool_calls.suppliers import Suppliers

HELPFUL = "helpful"
INERT = "inert"
HARMFUL = "harmful"
FAILED_CHECK = "failed the check"
VERDICTS = (HELPFUL, INERT, HARMFUL, FAILED_CHECK)


class _Best(NamedTuple):
    """A turn's best wording, which need not be a good one."""

    score: Score
    verdict: str
    check: str | None = None  # What the check said of it, if the verdict rests on that.


class Choice:
    """The choice among one turn's scored wordings. Run the check on `case`, if there is one, and then call `apply`."""

    def __init__(self, session: Session, turn: int, trial: Trial, limits: HintSettings, suppliers: Suppliers) -> None:
        self._session = session
        self._turn = turn
        self._limits = limits
        self._message = session.messages[turn]

        # The trial has the turn's wordings first, and then a placebo if one could be drawn.
        wording_count = len(wordings(self._message))
        self._placebo = trial.scores[wording_count] if len(trial.scores) > wording_count else None
        self._scores = sorted(trial.scores[:wording_count], key=lambda score: score["effect"])  # The best is first.
        self._effective = [score for score in self._scores if score["effect"] <= -limits.min_effect]

        self.case: Case | None = None
        if self._message.tool_calls and (session.tools or is_made_by_rule(self._message)):
            self.case = Case(Mistake(session, turn, suppliers), [score["hint"] for score in self._effective])

    def apply(self) -> Json:
        """Leave the turn with its helpful wording, or with none. Returns the turn's entry in results.json."""
        best = self._best()
        message = self._message
        message.hint = best.score["hint"] if best.verdict == HELPFUL else None
        message.hint_candidates = None
        label = {"source": "hint selection", "kind": best.verdict, "effect": best.score["effect"]}
        message.curation = [*(message.curation or []), label]
        return {
            "session": self._session.id,
            "turn": self._turn,
            **best.score,
            "verdict": best.verdict,
            "check": best.check,
            "faulty_span": message.faulty_span,
            "other_wordings": [_in_brief(score) for score in self._scores if score is not best.score],
            "placebo": self._placebo,
        }

    def _best(self) -> _Best:
        case = self.case
        if case is None or not case.verdicts:
            return self._best_by_effect(self._scores)
        if case.passing is not None:
            return _Best(self._effective[case.passing], HELPFUL, case.verdicts[case.passing])
        # A person or a judge may have meant the agent to answer in words, which no rule can check.
        if not is_made_by_rule(self._message):
            tried = zip(self._effective, case.verdicts, strict=True)
            uncheckable = [score for score, verdict in tried if verdict in (NO_CALL, CANNOT_TRY)]
            if uncheckable:
                return self._best_by_effect(uncheckable)
        return _Best(self._effective[0], FAILED_CHECK, case.verdicts[0])

    def _best_by_effect(self, scores: list[Score]) -> _Best:
        """The first helpful wording, or else the first."""
        for score in scores:
            if self._verdict_by_effect(score) == HELPFUL:
                return _Best(score, HELPFUL)
        return _Best(scores[0], self._verdict_by_effect(scores[0]))

    def _verdict_by_effect(self, score: Score) -> str:
        if score["effect"] >= self._limits.min_effect:
            return HARMFUL
        # A hint that also turns the teacher from the sound text before the mistake has merely confused it.
        if score["side_effect"] < -self._limits.max_side_effect:
            return HARMFUL
        if score["effect"] <= -self._limits.min_effect:
            return HELPFUL
        return INERT


def _in_brief(score: Score) -> Json:
    return {"hint": score["hint"], "effect": score["effect"], "side_effect": score["side_effect"]}
