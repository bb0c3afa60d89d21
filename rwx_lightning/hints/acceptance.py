"""Whether the call that a hinted teacher writes in place of a mistake is one to learn from."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.sessions.schema import Function, Json, Session
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tool_calls.faults import checked_calls
from rwx_lightning.tool_calls.suppliers import Argument, Suppliers, Told, replay, texts_of
from rwx_lightning.tool_calls.toolbox import listed, toolbox

# The objections. Each completes the sentence "The teacher ...".
NO_CALL = "writes no call"
UNREADABLE = "writes a call that cannot be read"
BREAKS_SCHEMA = "breaks the schema"
REPEATS = "repeats the failed call"
INVENTS = "invents a value"
CONTRADICTS = "contradicts the session's recovery"
FOLLOWS_ORDER = "picks a value by its place in the list"

Choices = dict[Argument, Any]  # The value that was picked from a list, for each argument that has one.

_CHOICE_OF_TOOL: Argument = ("", "")  # The key in `Choices` for the tools that were picked.
_ID_NAME = re.compile(r"(^|_)(ids?|IDs?)$|[a-z](Id|ID)s?$")


class Mistake:
    """A flagged turn that calls tools, with what its session says of the right call."""

    def __init__(self, session: Session, turn: int, suppliers: Suppliers) -> None:
        self.session = session
        self.turn = turn
        self.tools = toolbox(session)
        self._suppliers = suppliers
        calls = list(checked_calls(session))
        self._recorded = [checked.call for checked in calls if checked.turn == turn]
        self._failed = [checked.call for checked in calls if checked.turn == turn and checked.kind]
        self._later_successes = [checked.call for checked in calls if checked.turn > turn and not checked.kind]

    def objection(self, calls: list[Function] | None) -> str | None:
        """What is wrong with the calls written in the turn's place. `calls` is None if they could not be read.

        Calls with no objection may still have `unconfirmed_choices`.
        """
        if calls is None:
            return UNREADABLE
        if not calls:
            return NO_CALL
        if any(self.tools.faults(call, failed=True) for call in calls):
            return BREAKS_SCHEMA
        if self._repeats(calls):
            return REPEATS
        if self._invents(calls):
            return INVENTS
        if self._contradicts_recovery(calls):
            return CONTRADICTS
        return None

    def unconfirmed_choices(self, calls: list[Function]) -> Choices:
        """The values picked from a list, of which the session says nothing. The teacher may just take the first."""
        recovery = self._recovery()
        return {argument: value for argument, value in self._choices(calls).items() if argument not in recovery}

    def copied_arguments(self) -> list[Argument]:
        """The arguments of this session's tools whose values, all over the log, come from the conversation."""
        return [(tool, name) for tool, name in self._suppliers.copied() if tool in self.tools.schemas]

    def _repeats(self, calls: list[Function]) -> bool:
        written = _parsed(calls)
        failed = _parsed(self._failed)
        return written == _parsed(self._recorded) or any(call in failed for call in written)

    def _invents(self, calls: list[Function]) -> bool:
        """Whether an id, or a value that is nearly always copied, is nowhere in the conversation before the turn."""
        told = _told_before(self.session, self.turn)
        copied = self.copied_arguments()
        for (tool, name), value in _values(calls):
            if self._is_listed(tool, name):
                continue
            must_be_known = list(_ids_in(name, value))
            if (tool, name) in copied:
                must_be_known += texts_of(value)
            if not all(told.holds(text) for text in must_be_known):
                return True
        return False

    def _contradicts_recovery(self, calls: list[Function]) -> bool:
        recovery = self._recovery()
        choices = self._choices(calls)
        return any(argument in recovery and recovery[argument] != value for argument, value in choices.items())

    def _is_listed(self, tool: str, argument: str) -> bool:
        """Whether the tool's schema lists the values that the argument may have."""
        schema: Any = self.tools.argument_schema(tool, argument)
        if '"$ref"' in json.dumps(schema):  # The list may then be anywhere in the tool's schema.
            schema = self.tools.schemas[tool]
        return any(_enums(schema))

    def _choices(self, calls: list[Function]) -> Choices:
        """The listed values that the teacher chose where the recorded turn did not."""
        recorded = list(_values(self._recorded))
        choices = {}
        for argument, value in _values(calls):
            if self._is_listed(*argument) and (argument, value) not in recorded:
                choices[argument] = value
        # The hint for an unknown tool lists the known ones, so the tool is then picked from a list too.
        known_tools = self.tools.schemas
        if known_tools and any(call.name not in known_tools for call in self._recorded):
            choices[_CHOICE_OF_TOOL] = [call.name for call in calls]
        return choices

    def _recovery(self) -> dict[Argument, Any]:
        """Each argument's value in the next call that worked. A failed session has none, as its values may be wrong."""
        recovery: dict[Argument, Any] = {}
        if self.session.outcome == "success":
            for argument, value in _values(self._later_successes):
                recovery.setdefault(argument, value)
        return recovery


def in_reverse_order(session: Session, hint: str) -> tuple[Session, str]:
    """The session and the hint, with every list of allowed values reversed.

    `"low", "normal" or "high"` becomes `"high", "normal" or "low"`. In the hint, a list of the tools is reversed too.
    """
    tools = json.loads(json.dumps(session.tools))  # A copy in which no two tools share a list.
    enums = list(_enums(tools))
    tool_names = list(toolbox(session).schemas)
    reversed_text = {listed(values): listed(values[::-1]) for values in [*enums, tool_names]}
    for values in enums:
        values.reverse()
    longest_first = sorted(reversed_text, key=len, reverse=True)
    any_list = "|".join(map(re.escape, longest_first))
    reversed_hint = re.sub(any_list, lambda match: reversed_text[match[0]], hint)
    return session.model_copy(update={"tools": tools}), reversed_hint


def _told_before(session: Session, turn: int) -> Told:
    for index, _, told in replay(session):
        if index == turn:
            return told
    raise AssertionError(f"the session has no message {turn}")


def _ids_in(name: str, value: Any) -> Iterator[str]:
    """The values under a name such as `id` or `order_ids`, at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _ids_in(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _ids_in(name, item)
    elif _ID_NAME.search(name) and value is not None:
        yield str(value)


def _enums(schema: Any) -> Iterator[list[Any]]:
    """The lists of allowed values in a schema, at any depth."""
    if isinstance(schema, list):
        for item in schema:
            yield from _enums(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "enum" and isinstance(value, list):
                yield value
            else:
                yield from _enums(value)


def _parsed(calls: list[Function]) -> list[tuple[str, Json | None]]:
    """Each call's tool and arguments, in a form that compares equal however the JSON was spaced."""
    return [(call.name, json_object(call.arguments)) for call in calls]


def _values(calls: list[Function]) -> Iterator[tuple[Argument, Any]]:
    for tool, arguments in _parsed(calls):
        for name, value in (arguments or {}).items():
            yield (tool, name), value
