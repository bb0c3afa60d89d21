"""Blame turns, by rule and by judges, and give each a hint that has passed two checks for hindsight."""

from collections import Counter
from typing import Any

from rwx_lightning.curation import questions
from rwx_lightning.judging.judges import Judges
from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.routing.turns import UNAVOIDABLE
from rwx_lightning.sessions.hinting import BY_RULE
from rwx_lightning.sessions.schema import Function, Json, Message, ToolCall
from rwx_lightning.sessions.spans import as_in_json, occurrences
from rwx_lightning.tool_calls.faults import OTHER, CheckedCall
from rwx_lightning.tool_calls.toolbox import Quote

_MAX_HINT_CHARACTERS = 600


class Labeller:
    """Adds flags, hints and `curation` to one session. Its text, and the hints that it came with, never change."""

    def __init__(self, cleared: Cleared, judges: Judges | None, with_hints: bool, notes: Counter[str]) -> None:
        self._cleared, self._judges, self._with_hints, self._notes = cleared, judges, with_hints, notes
        self._messages = cleared.session.messages
        self._settled = {index for index, message in enumerate(self._messages) if message.hint or message.weight == 0}

    def _ask(self, kind: Any, length: int | None, **facts: Any) -> Any:
        assert self._judges
        answers = self._judges.ask(kind, self._cleared, self._notes, length, **facts)
        return answers if kind.seats > 1 else answers[0]

    def _label(self, turn: int, label: Json) -> None:
        message = self._messages[turn]
        if label not in (message.curation or []):
            message.curation = [*(message.curation or []), label]

    def _flag(self, turn: int, label: Json, hints: list[str], span: str | None = None, skip: int = 0) -> None:
        message = self._messages[turn]
        message.is_bad_turn = True
        self._label(turn, label)
        hints = hints if self._with_hints else []
        if hints and (earlier := message.hint_candidates or []):  # Another mistake in the same turn.
            pairs = ((earlier[n % len(earlier)], hints[n % len(hints)]) for n in range(max(len(earlier), len(hints))))
            hints = [first if second in first else f"{first} {second}" for first, second in pairs]
        if hints and len(hints[0]) < 10 * _MAX_HINT_CHARACTERS:
            message.hint, message.hint_candidates = hints[0], list(dict.fromkeys(hints))
        if span and not message.faulty_span:  # A turn's first mistake is the one that the others follow from.
            message.faulty_span = span
            if skip:
                message.faulty_span_skip = skip

    def tool_errors(self, calls: list[CheckedCall]) -> None:
        for call in (call for call in calls if call.turn not in self._settled):
            label: Json = {
                "source": "tool error",
                "kind": call.kind,
                "call": call.call_id,
                "judge": "rule",
                "evidence": [],
            }
            for fault in call.faults:
                skip = _later_occurrences(fault.quote, call.call, self._messages[call.turn])
                by_rule = label | {"kind": fault.kind, "basis": BY_RULE}
                self._flag(call.turn, by_rule, list(fault.hints), fault.quote.span, skip)
            if call.kind == OTHER:
                self._judge_failure(call, label)

    def _judge_failure(self, call: CheckedCall, label: Json) -> None:
        """Only a clear acquittal leaves the turn to be imitated."""
        if not self._judges:
            return self._flag(call.turn, label | {"verdict": "none"}, [])
        assert call.result is not None
        failed = {"turn": call.turn, "id": call.call_id, "name": call.call.name, "result": call.result}
        answer = self._ask(questions.ToolError, call.result + 1, call=failed)
        self._notes[f"verdict/{answer.verdict}"] += 1
        if answer.verdict == UNAVOIDABLE:
            return self._label(
                call.turn, label | {"judge": self._judges.models(questions.ToolError), "verdict": UNAVOIDABLE}
            )
        label |= {"judge": self._judges.models(questions.ToolError), "votes": [answer.verdict], "basis": "judged"}
        label |= {"requirement": answer.requirement, "evidence": answer.evidence}
        is_grounded = answer.verdict == "avoidable" and self._evidence_precedes(call.turn, label)
        return self._flag(call.turn, label, *self._hints(call.turn, label) if is_grounded else ([], None))

    def user_feedback(self) -> None:
        assert self._judges
        missed = self._ask(questions.Requirement, None)
        if missed.complaint is None or self._messages[missed.complaint].role != "user":
            self._notes["feedback/no complaint found"] += 1
            return
        if missed.basis == "new":
            self._notes["feedback/a preference first revealed in the complaint"] += 1
            return
        votes = [
            sorted(set(blame.turns))
            for blame in self._ask(questions.Blame, missed.complaint + 1, requirement=missed.requirement)
        ]
        tally = Counter(turn for turns in votes for turn in turns if self._messages[turn].role == "assistant")
        self._notes[f"agreement/responsible turn: {max(tally.values(), default=0)} of 3 judges"] += 1
        for turn in sorted(turn for turn, count in tally.items() if count >= 2 and turn not in self._settled):
            label = {"source": "user feedback", "kind": "missed requirement", "votes": votes, **missed.model_dump()}
            label["judge"] = self._judges.models(questions.Blame)
            if self._evidence_precedes(turn, label):
                self._notes["feedback/turn blamed"] += 1
                self._flag(turn, label, *self._hints(turn, label))

    def _evidence_precedes(self, turn: int, label: Json) -> bool:
        """The first check. Like the second, it is shown nothing later than the turn."""
        cited = label["evidence"]
        label["evidence"] = [number for number in cited if number < turn]
        is_known = (bool(label["evidence"]) or not cited) and self._ask(
            questions.Evidence, turn + 1, requirement=label["requirement"]
        ).knowable
        self._notes[f"check/evidence precedes the turn: {'yes' if is_known else 'no'}"] += 1
        return bool(is_known)

    def _hints(self, turn: int, label: Json) -> tuple[list[str], str | None]:
        if not self._with_hints:
            return [], None
        written, kept = self._ask(questions.Hint, turn + 1, requirement=label["requirement"]), []
        for hint in dict.fromkeys(hint.strip() for hint in written.hints[:3]):
            is_supported = (
                0 < len(hint) <= _MAX_HINT_CHARACTERS and self._ask(questions.Claims, turn + 1, hint=hint).supported
            )
            self._notes[f"check/the hint's claims follow: {'yes' if is_supported else 'no'}"] += 1
            kept += [hint] * is_supported
        message, span = self._messages[turn], (written.faulty_span or "").strip()
        is_quoted = span in (message.content or "") + _text_of(message.tool_calls or [])
        return kept, span if is_quoted else None


def _text_of(calls: list[ToolCall]) -> str:
    return " ".join(f"{call.function.name} {call.function.arguments}" for call in calls)


def _later_occurrences(quote: Quote, call: Function, turn: Message) -> int:
    """How often the quoted text recurs in the rest of its call, and in the turn's later calls."""
    calls = turn.tool_calls or []
    position = next(position for position, other in enumerate(calls) if other.function is call)
    rest = f"{quote.rest} {_text_of(calls[position + 1 :])}"
    return len(occurrences(quote.span, rest) or occurrences(as_in_json(quote.span), rest))
