"""Choose a flagged turn's wording: by its effect on the mistake and, for a call, by what the teacher then writes."""

from rwx_lightning.hints.acceptance import NO_CALL, Mistake
from rwx_lightning.hints.check import CANNOT_TRY, Case
from rwx_lightning.hints.scores import Trial
from rwx_lightning.sessions.hinting import is_made_by_rule, wordings
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.settings.evaluation import HintSettings
from rwx_lightning.tool_calls.suppliers import Suppliers

HELPFUL, INERT, HARMFUL, FAILED_CHECK = "helpful", "inert", "harmful", "failed the check"


class Choice:
    """Run the check on `case`, if there is one, and then `apply` the result."""

    def __init__(self, session: Session, turn: int, trial: Trial, limits: HintSettings, suppliers: Suppliers) -> None:
        self._session, self._turn, self._limits = session, turn, limits
        self._message = message = session.messages[turn]
        count = len(wordings(message))
        self._scores = sorted(trial.scores[:count], key=lambda score: score["effect"])
        self._placebo = next(iter(trial.scores[count:]), None)
        self._effective = [score for score in self._scores if score["effect"] <= -limits.min_effect]
        self.case = None
        if message.tool_calls and (session.tools or is_made_by_rule(message)):
            self.case = Case(Mistake(session, turn, suppliers), [score["hint"] for score in self._effective])

    def _by_effect(self, score: Json) -> str:
        """A hint that turns the teacher from the sound text before the mistake has merely confused it."""
        if score["effect"] >= self._limits.min_effect or score["side_effect"] < -self._limits.max_side_effect:
            return HARMFUL
        return HELPFUL if score["effect"] <= -self._limits.min_effect else INERT

    def _best(self) -> tuple[Json, str, str | None]:
        """A wording's score, the verdict on it, and what the check said of it."""
        candidates = self._scores
        if self.case and self.case.verdicts:
            if self.case.passing is not None:
                return self._effective[self.case.passing], HELPFUL, self.case.verdicts[-1]
            # A person or a judge may have meant the agent to answer in words, which no rule can check.
            unchecked = () if is_made_by_rule(self._message) else (NO_CALL, CANNOT_TRY)
            tried = zip(self._effective, self.case.verdicts, strict=True)
            candidates = [score for score, verdict in tried if verdict in unchecked]
            if not candidates:
                return self._effective[0], FAILED_CHECK, self.case.verdicts[0]
        best = next((score for score in candidates if self._by_effect(score) == HELPFUL), candidates[0])
        return best, self._by_effect(best), None

    def apply(self) -> Json:
        """Leave the turn with its helpful wording or with none. Returns its row of the report."""
        message, (best, verdict, check) = self._message, self._best()
        message.hint = best["hint"] if verdict == HELPFUL else None
        message.hint_candidates = None
        label = {"source": "hint selection", "kind": verdict, "effect": best["effect"]}
        message.curation = [*(message.curation or []), label]
        others = [score for score in self._scores if score is not best]
        return {
            "session": self._session.id,
            "turn": self._turn,
            **best,
            "verdict": verdict,
            "check": check,
            "faulty_span": message.faulty_span,
            "other_wordings": [{key: score[key] for key in ("hint", "effect", "side_effect")} for score in others],
            "placebo": self._placebo,
        }
