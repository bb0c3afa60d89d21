"""Blame turns, by rule and by judges, and record on each its flag, its hint and the reason."""

from collections import Counter

from rwx_lightning.curation import questions
from rwx_lightning.curation.grounding import MAX_WORDING_CHARACTERS, Grounding
from rwx_lightning.judging.judges import Judges
from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.routing.turns import UNAVOIDABLE
from rwx_lightning.sessions.hinting import BY_RULE
from rwx_lightning.sessions.schema import Json, Message
from rwx_lightning.sessions.spans import later_occurrences
from rwx_lightning.tool_calls.faults import OTHER, CheckedCall

_VOTES_TO_BLAME = 2
_MAX_JOINED_CHARACTERS = 10 * MAX_WORDING_CHARACTERS  # Of the hint for all the mistakes of one turn.


class Labeller:
    """Adds flags, hints and `curation` to one session. Its text, and the hints that it came with, never change."""

    def __init__(self, cleared: Cleared, judges: Judges | None, with_hints: bool, notes: Counter[str]) -> None:
        self._cleared = cleared
        self._judges = judges
        self._with_hints = with_hints
        self._notes = notes
        self._messages = cleared.session.messages
        # The log has already decided about these turns.
        self._settled = {index for index, message in enumerate(self._messages) if message.hint or message.weight == 0}

    def tool_errors(self, calls: list[CheckedCall]) -> None:
        """Flag the turns whose calls break a rule, and have a judge decide about the other failures."""
        for call in calls:
            if call.turn in self._settled:
                continue
            message = self._messages[call.turn]
            label: Json = {
                "source": "tool error",
                "kind": call.kind,
                "call": call.call_id,
                "judge": "rule",
                "evidence": [],
            }
            for fault in call.faults:
                _flag(message, label | {"kind": fault.kind, "basis": BY_RULE})
                if self._with_hints:
                    _add_hint(message, list(fault.hints))
                span, rest = fault.quote
                _set_span(message, span, skip=later_occurrences(span, rest, call.call, message))
            if call.kind == OTHER:
                self._judge_failure(call, label)

    def _judge_failure(self, call: CheckedCall, label: Json) -> None:
        """Flag the turn, unless a judge finds that its failure was unavoidable."""
        message = self._messages[call.turn]
        if not self._judges:
            _flag(message, label | {"verdict": "none"})
            return
        assert call.result is not None
        failed = {"turn": call.turn, "id": call.call_id, "name": call.call.name, "result": call.result}
        (answer,) = self._judges.ask(questions.ToolError, self._cleared, self._notes, call.result + 1, call=failed)
        self._notes[f"verdict/{answer.verdict}"] += 1
        label = label | {"judge": self._judges.models(questions.ToolError)}
        if answer.verdict == UNAVOIDABLE:
            _add_label(message, label | {"verdict": UNAVOIDABLE})
            return

        label |= {"votes": [answer.verdict], "basis": "judged"}
        label |= {"requirement": answer.requirement, "evidence": answer.evidence}
        if answer.verdict == "avoidable":
            grounding = Grounding(self._cleared, call.turn, self._judges, self._notes)
            label["evidence"] = grounding.earlier_evidence(answer.evidence)
            if grounding.was_knowable(answer.requirement, answer.evidence):
                self._add_judged_hint(message, grounding, answer.requirement)
        _flag(message, label)

    def user_feedback(self) -> None:
        """Flag the turns that most judges hold responsible for the user's first complaint."""
        judges = self._judges
        assert judges
        (missed,) = judges.ask(questions.Requirement, self._cleared, self._notes)
        if missed.complaint is None or self._messages[missed.complaint].role != "user":
            self._notes["feedback/no complaint found"] += 1
            return
        if missed.basis == "new":
            self._notes["feedback/a preference first revealed in the complaint"] += 1
            return

        shown_messages = missed.complaint + 1
        blames = judges.ask(questions.Blame, self._cleared, self._notes, shown_messages, requirement=missed.requirement)
        votes = [sorted(set(blame.turns)) for blame in blames]
        for turn in self._blamed_turns(votes):
            grounding = Grounding(self._cleared, turn, judges, self._notes)
            if not grounding.was_knowable(missed.requirement, missed.evidence):
                continue
            self._notes["feedback/turn blamed"] += 1
            self._add_judged_hint(self._messages[turn], grounding, missed.requirement)
            label = {"source": "user feedback", "kind": "missed requirement", "votes": votes, **missed.model_dump()}
            label["evidence"] = grounding.earlier_evidence(missed.evidence)
            label["judge"] = judges.models(questions.Blame)
            _flag(self._messages[turn], label)

    def _blamed_turns(self, votes: list[list[int]]) -> list[int]:
        """The turns that enough judges named. `votes` has the messages that each judge named."""
        tally: Counter[int] = Counter()
        for named in votes:
            tally.update(turn for turn in named if self._messages[turn].role == "assistant")
        most_votes = max(tally.values(), default=0)
        self._notes[f"agreement/responsible turn: {most_votes} of {len(votes)} judges"] += 1
        blamed = {turn for turn, count in tally.items() if count >= _VOTES_TO_BLAME}
        return sorted(blamed - self._settled)

    def _add_judged_hint(self, message: Message, grounding: Grounding, requirement: str) -> None:
        if self._with_hints:
            hint = grounding.hint(requirement)
            _add_hint(message, hint.wordings)
            _set_span(message, hint.faulty_span)


def _add_label(message: Message, label: Json) -> None:
    labels = message.curation or []
    if label not in labels:
        message.curation = [*labels, label]


def _flag(message: Message, label: Json) -> None:
    message.is_bad_turn = True
    _add_label(message, label)


def _add_hint(message: Message, wordings: list[str]) -> None:
    """Give the turn these wordings, joined to any that it has for another of its mistakes."""
    if not wordings:
        return
    if message.hint_candidates:
        wordings = _joined(message.hint_candidates, wordings)
    if len(wordings[0]) < _MAX_JOINED_CHARACTERS:
        message.hint = wordings[0]
        message.hint_candidates = list(dict.fromkeys(wordings))


def _joined(earlier: list[str], later: list[str]) -> list[str]:
    """Wordings that each cover two mistakes. The shorter list repeats: [A, B] and [x] give "A x" and "B x"."""
    joined = []
    for number in range(max(len(earlier), len(later))):
        first = earlier[number % len(earlier)]
        second = later[number % len(later)]
        if second in first:
            joined.append(first)
        else:
            joined.append(f"{first} {second}")
    return joined


def _set_span(message: Message, span: str | None, skip: int = 0) -> None:
    """A turn keeps the span of its first mistake, since the others follow from that."""
    if not span or message.faulty_span:
        return
    message.faulty_span = span
    if skip:
        message.faulty_span_skip = skip
