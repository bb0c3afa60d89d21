"""Blame turns, by rule and by judges, and record on each its flag, its hint and the reason."""

from collections import Counter

from rwx_lightning.curation import questions
from rwx_lightning.curation.failures import Failure
from rwx_lightning.curation.grounding import MAX_WORDING_CHARACTERS, Grounding
from rwx_lightning.curation.group_hints import GroupHints
from rwx_lightning.curation.rules import TOOL_NAME, span_not_found
from rwx_lightning.judging.judges import Judges
from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.routing.turns import UNAVOIDABLE
from rwx_lightning.sessions.hinting import BY_RULE
from rwx_lightning.sessions.schema import Json, Message
from rwx_lightning.sessions.spans import later_occurrences
from rwx_lightning.tool_calls.faults import OTHER, CheckedCall
from rwx_lightning.tool_calls.toolbox import Fault, Quote

_FROM_RULES_FILE = "rules file"
_VOTES_TO_BLAME = 2
_MAX_JOINED_CHARACTERS = 10 * MAX_WORDING_CHARACTERS  # Of the hint for all the mistakes of one turn.


class Labeller:
    """Adds flags, hints and `curation` to one session. Its text, and the hints that it came with, never change."""

    def __init__(
        self, cleared: Cleared, judges: Judges | None, group_hints: GroupHints, with_hints: bool, notes: Counter[str]
    ) -> None:
        self._cleared = cleared
        self._judges = judges
        self._group_hints = group_hints
        self._with_hints = with_hints
        self._notes = notes
        self._messages = cleared.session.messages
        # The log has already decided about these turns.
        self._settled = {index for index, message in enumerate(self._messages) if message.hint or message.weight == 0}

    def tool_errors(self, calls: list[CheckedCall], failures: list[Failure]) -> None:
        """Flag the turns whose calls break a rule, and have a judge decide about the other failures."""
        failure_of = {failure.checked.result: failure for failure in failures}
        for call in calls:
            if call.turn in self._settled:
                continue
            label: Json = {
                "source": "tool error",
                "kind": call.kind,
                "call": call.call_id,
                "judge": "rule",
                "evidence": [],
            }
            if failure := failure_of.get(call.result):
                self._label_failure(failure, label)
            else:
                self._blame(call, call.faults, label)

    def _label_failure(self, failure: Failure, label: Json) -> None:
        """Follow the user's rule for a failure, as far as it has one."""
        message = self._messages[failure.checked.turn]
        rule = failure.rule
        if rule is None:
            self._explain(failure, label)
            return
        label = label | {"rule": rule.line}
        if failure.is_pardoned:
            _add_label(message, label | {"verdict": UNAVOIDABLE})
            return

        quote = failure.quote(rule.span) if rule.span else None
        if rule.span and quote is None:  # A hint would be trained on the wrong tokens.
            self._notes[span_not_found(rule)] += 1
            _flag(message, label)
        elif rule.hint:
            fault = Fault(_FROM_RULES_FILE, tuple(rule.hint), quote or failure.likeliest_quote())
            self._blame(failure.checked, [fault], label)
        else:
            self._explain(failure, label, quote)

    def _explain(self, failure: Failure, label: Json, quote: Quote | None = None) -> None:
        """Label a failure that the user gave no hint for. `quote` replaces the span that it would have."""
        call = failure.checked
        if call.kind == OTHER and self._judges:
            self._judge_failure(self._judges, failure, label, quote)
            return
        faults = [failure.fix] if failure.fix else call.faults
        if quote and (faults or call.kind == OTHER):
            self._point_at(quote, call)
        if faults:
            self._blame(call, faults, label)
        elif call.kind == OTHER:
            _flag(self._messages[call.turn], label | {"verdict": "none"})

    def _blame(self, call: CheckedCall, faults: list[Fault], label: Json) -> None:
        message = self._messages[call.turn]
        for fault in faults:
            _flag(message, label | {"kind": fault.kind, "basis": BY_RULE})
            if self._with_hints:
                _add_hint(message, list(fault.hints))
            self._point_at(fault.quote, call)

    def _point_at(self, quote: Quote, call: CheckedCall) -> None:
        message = self._messages[call.turn]
        _set_span(message, quote.span, skip=later_occurrences(quote.span, quote.rest, call.call, message))

    def _judge_failure(self, judges: Judges, failure: Failure, label: Json, quote: Quote | None) -> None:
        """Flag the turn, unless a judge finds that its failure was unavoidable."""
        call = failure.checked
        message = self._messages[call.turn]
        assert call.result is not None
        failed = {"turn": call.turn, "id": call.call_id, "name": call.call.name, "result": call.result}
        (answer,) = judges.ask(questions.ToolError, self._cleared, self._notes, call.result + 1, call=failed)
        self._notes[f"verdict/{answer.verdict}"] += 1
        label = label | {"judge": judges.models(questions.ToolError)}
        if answer.verdict == UNAVOIDABLE:
            _add_label(message, label | {"verdict": UNAVOIDABLE})
            return

        if quote:
            self._point_at(quote, call)
        label |= {"votes": [answer.verdict], "basis": "judged"}
        label |= {"requirement": answer.requirement, "evidence": answer.evidence}
        if answer.verdict == "avoidable":
            grounding = Grounding(self._cleared, call.turn, judges, self._notes)
            label["evidence"] = grounding.earlier_evidence(answer.evidence)
            is_knowable = grounding.was_knowable(answer.requirement, answer.evidence)
            if is_knowable and not self._add_group_hint(judges, failure, grounding):
                self._add_judged_hint(message, grounding, answer.requirement)
        _flag(message, label)

    def _add_group_hint(self, judges: Judges, failure: Failure, grounding: Grounding) -> bool:
        """Give the turn its group's wording, if there is one and this session supports it. Returns whether it did."""
        if not self._with_hints:
            return False
        shared = self._group_hints.hint_for(failure, judges, self._cleared, self._notes)
        if shared is None:
            return False
        quote = failure.quote(shared.argument.strip() or TOOL_NAME)
        wording = shared.hint.strip()
        if quote is None or not grounding.is_supported(wording):
            return False
        self._notes["kept/hints in a group's wording"] += 1
        _add_hint(self._messages[failure.checked.turn], [wording])
        self._point_at(quote, failure.checked)
        return True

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
