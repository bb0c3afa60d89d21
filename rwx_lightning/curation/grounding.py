"""Have judges write a turn's hint, with two checks against hindsight. No judge here sees anything after the turn."""

from collections import Counter
from typing import Any, NamedTuple

from rwx_lightning.curation import questions
from rwx_lightning.judging.judges import Answer, Judges
from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.sessions.spans import text_of_calls

MAX_WORDINGS = 3
MAX_WORDING_CHARACTERS = 600


class WrittenHint(NamedTuple):
    """What is left of a judge's hint after the checks."""

    wordings: list[str]
    faulty_span: str | None


class Grounding:
    """Asks the judges about one turn, and shows them the session only as far as that turn."""

    def __init__(self, cleared: Cleared, turn: int, judges: Judges, notes: Counter[str]) -> None:
        self._cleared = cleared
        self._turn = turn
        self._judges = judges
        self._notes = notes

    def earlier_evidence(self, cited: list[int]) -> list[int]:
        """Those of the cited messages that come before the turn."""
        return [number for number in cited if number < self._turn]

    def was_knowable(self, requirement: str, cited: list[int]) -> bool:
        """The first check: the agent could have known the requirement before the turn."""
        if cited and not self.earlier_evidence(cited):
            is_knowable = False
        else:
            is_knowable = self._ask(questions.Evidence, requirement=requirement).knowable
        self._count("evidence precedes the turn", is_knowable)
        return is_knowable

    def hint(self, requirement: str) -> WrittenHint:
        answer = self._ask(questions.Hint, requirement=requirement)
        distinct = dict.fromkeys(wording.strip() for wording in answer.hints[:MAX_WORDINGS])
        wordings = [wording for wording in distinct if self.is_supported(wording)]

        message = self._cleared.session.messages[self._turn]
        turn_text = (message.content or "") + text_of_calls(message.tool_calls or [])
        span = answer.faulty_span.strip()
        if span not in turn_text:
            return WrittenHint(wordings, None)
        return WrittenHint(wordings, span)

    def is_supported(self, wording: str) -> bool:
        """The second check: what the wording claims follows from the session before the turn."""
        is_supported = False
        if 0 < len(wording) <= MAX_WORDING_CHARACTERS:
            is_supported = self._ask(questions.Claims, hint=wording).supported
        self._count("the hint's claims follow", is_supported)
        return is_supported

    def _ask[A: Answer](self, kind: type[A], **facts: Any) -> A:
        (answer,) = self._judges.ask(kind, self._cleared, self._notes, self._turn + 1, **facts)
        return answer

    def _count(self, check: str, has_passed: bool) -> None:
        result = "yes" if has_passed else "no"
        self._notes[f"check/{check}: {result}"] += 1
