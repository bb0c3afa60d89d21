"""A session's failed calls, each with its masked message, the user's rule for it, and the session's own fix."""

from typing import NamedTuple

from rwx_lightning.curation.rules import TOOL_NAME, Rule, rule_for
from rwx_lightning.sessions.schema import Session
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tool_calls.error_messages import masked_message, message_of
from rwx_lightning.tool_calls.faults import REPEATED, CheckedCall
from rwx_lightning.tool_calls.places import Place, leaves, name_of, named_in
from rwx_lightning.tool_calls.recoveries import Recoveries
from rwx_lightning.tool_calls.toolbox import Fault, Quote, quote_name, quote_value


class Failure(NamedTuple):
    """One failed call."""

    checked: CheckedCall
    error: str  # The result's text.
    message: str  # Masked. With the tool's name, it says which group the failure is in.
    rule: Rule | None
    fix: Fault | None  # From a later call that worked.
    suspects: list[Place]  # The values that the error names, and then those that the later call changed.

    @property
    def is_pardoned(self) -> bool:
        """A pardon has the call imitated, so it never covers one that breaks its schema, invents an id or repeats."""
        return bool(self.rule and self.rule.pardon and not self.checked.faults)

    @property
    def is_settled_by_user(self) -> bool:
        return self.is_pardoned or bool(self.rule and self.rule.hint)

    def likeliest_quote(self) -> Quote:
        """The wrong part of the call, where nobody has said which it is."""
        call = self.checked.call
        if self.fix:
            return self.fix.quote
        if self.checked.faults and self.checked.kind != REPEATED:
            return self.checked.faults[0].quote
        if self.suspects:
            return quote_value(json_object(call.arguments) or {}, self.suspects[0])
        return quote_name(call)

    def quote(self, span: str) -> Quote | None:
        """The part of the call that `span` names: the tool's name, or an argument at any depth, if the call has it."""
        if span == TOOL_NAME:
            return quote_name(self.checked.call)
        arguments = json_object(self.checked.call.arguments) or {}
        candidates = [place for place, _ in leaves(arguments) if _is_under(place, span)]
        if not candidates:
            return None
        for place in self.suspects:
            if _is_under(place, span):
                return quote_value(arguments, place)
        # Nothing tells the candidates apart, so the span is the smallest value that holds them all.
        return quote_value(arguments, _common_start(candidates[0], candidates[-1]))


def _is_under(place: Place, span: str) -> bool:
    """Whether a key on the way to the place is `span`, or the whole way is, as in `flights[0].date`."""
    return span in place or any(name_of(place[:length]) == span for length in range(1, len(place) + 1))


def _common_start(first: Place, last: Place) -> Place:
    for length, (one, other) in enumerate(zip(first, last, strict=False)):
        if one != other:
            return first[:length]
    return first


def failures_of(session: Session, calls: list[CheckedCall], rules: list[Rule]) -> list[Failure]:
    failed_calls = [call for call in calls if call.failed]
    if not failed_calls:
        return []
    recoveries = Recoveries(session, calls)
    failures = []
    for call in failed_calls:
        assert call.result is not None
        error = session.messages[call.result].content or ""
        message = masked_message(error, call.call)
        rule = rule_for(rules, call.call.name, error)
        fix = recoveries.fault(call)
        named = named_in(message_of(error), call.call)
        suspects = [*named, *recoveries.changed_places(call)]
        failures.append(Failure(call, error, message, rule, fix, suspects))
    return failures
