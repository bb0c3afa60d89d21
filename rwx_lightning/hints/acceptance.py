"""Whether the call that a hinted teacher writes in place of a mistake is one to learn from."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.sessions.schema import Function, Json, Session
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tool_calls.faults import checked_calls
from rwx_lightning.tool_calls.suppliers import Argument, Suppliers, replay, texts_of
from rwx_lightning.tool_calls.toolbox import listed, toolbox

NO_CALL = "writes no call"
UNREADABLE = "writes a call that cannot be read"
BREAKS_SCHEMA = "breaks the schema"
REPEATS = "repeats the failed call"
INVENTS = "invents a value"
CONTRADICTS = "contradicts the session's recovery"
FOLLOWS_ORDER = "picks a value by its place in the list"

_THE_TOOL: Argument = ("", "")
_ID = re.compile(r"(^|_)(ids?|IDs?)$|[a-z](Id|ID)s?$")


class Mistake:
    """A flagged turn that calls tools, with what its session says of the right call."""

    def __init__(self, session: Session, turn: int, suppliers: Suppliers) -> None:
        self.session, self.turn = session, turn
        self.tools = toolbox(session)
        self._suppliers = suppliers
        calls = list(checked_calls(session))
        self._recorded = [call.call for call in calls if call.turn == turn]
        self._failed = [call.call for call in calls if call.turn == turn and call.kind]
        self._later_successes = [call.call for call in calls if call.turn > turn and not call.kind]

    def objection(self, calls: list[Function] | None) -> str | None:
        """What is wrong with the calls written in the turn's place, short of their `unconfirmed_choices`."""
        if not calls:
            return UNREADABLE if calls is None else NO_CALL
        if any(self.tools.faults(call, failed=True) for call in calls):
            return BREAKS_SCHEMA
        if _parsed(calls) == _parsed(self._recorded) or any(call in _parsed(self._failed) for call in _parsed(calls)):
            return REPEATS
        if self._invents(calls):
            return INVENTS
        recovery = self._recovery()
        if any(recovery.get(argument, value) != value for argument, value in self._choices(calls).items()):
            return CONTRADICTS
        return None

    def unconfirmed_choices(self, calls: list[Function]) -> dict[Argument, Any]:
        """Values picked from a list, of which the session says nothing. The teacher may have taken the first."""
        recovery = self._recovery()
        return {argument: value for argument, value in self._choices(calls).items() if argument not in recovery}

    def copied_arguments(self) -> list[Argument]:
        """Those whose values the log shows to come from the conversation."""
        return [argument for argument in self._suppliers.copied() if argument[0] in self.tools.schemas]

    def _invents(self, calls: list[Function]) -> bool:
        told = next(told for index, _, told in replay(self.session) if index == self.turn)
        copied = self.copied_arguments()
        for (tool, name), value in _values(calls):
            if self._is_listed(tool, name):
                continue
            texts = [*_ids_in(name, value), *(texts_of(value) if (tool, name) in copied else ())]
            if not all(map(told.holds, texts)):
                return True
        return False

    def _is_listed(self, tool: str, argument: str) -> bool:
        schema: Any = self.tools.argument_schema(tool, argument)
        if '"$ref"' in json.dumps(schema):
            schema = self.tools.schemas[tool]
        return any(_enums(schema))

    def _choices(self, calls: list[Function]) -> dict[Argument, Any]:
        """The listed values that the teacher chose where the recorded turn did not."""
        recorded = list(_values(self._recorded))
        choices = {
            argument: value
            for argument, value in _values(calls)
            if self._is_listed(*argument) and (argument, value) not in recorded
        }
        if self.tools.schemas and any(
            call.name not in self.tools.schemas for call in self._recorded
        ):  # Its hint lists the tools.
            choices[_THE_TOOL] = [call.name for call in calls]
        return choices

    def _recovery(self) -> dict[Argument, Any]:
        """The values of each tool's next call that worked. In a failed session they may be wrong too."""
        if self.session.outcome != "success":
            return {}
        return dict(_values(self._later_successes[::-1]))


def in_reverse_order(session: Session, hint: str) -> tuple[Session, str]:
    """The session's tools and the hint, with every list of allowed values turned round."""
    tools = json.loads(json.dumps(session.tools))
    lists = list(_enums(tools))
    turned = {listed(values): listed(values[::-1]) for values in [*lists, list(toolbox(session).schemas)]}
    for values in lists:
        values.reverse()
    any_list = "|".join(map(re.escape, sorted(turned, key=len, reverse=True)))
    hint = re.sub(any_list, lambda match: turned[match[0]], hint)
    return session.model_copy(update={"tools": tools}), hint


def _ids_in(name: str, value: Any) -> Iterator[str]:
    """The values under a name such as `id` or `order_ids`, at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _ids_in(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _ids_in(name, item)
    elif _ID.search(name) and value is not None:
        yield str(value)


def _enums(schema: Any) -> Iterator[list[Any]]:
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
    return [(call.name, json_object(call.arguments)) for call in calls]


def _values(calls: list[Function]) -> Iterator[tuple[Argument, Any]]:
    for tool, arguments in _parsed(calls):
        for name, value in (arguments or {}).items():
            yield (tool, name), value
