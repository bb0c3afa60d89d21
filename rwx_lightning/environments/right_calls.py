"""Make a hint and a faulty span by comparing a turn's calls with the right ones. docs/study.md tested the wording."""

import json
from typing import Any, NamedTuple

from pydantic import BaseModel

from rwx_lightning.sessions.schema import Function, Json, Message
from rwx_lightning.sessions.spans import later_occurrences
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tool_calls.toolbox import Quote, quote_broken, quote_value


class RightCall(BaseModel):
    """A call that the agent should have made."""

    name: str
    arguments: Json


class Correction(NamedTuple):
    """A turn's hint, and where its first wrong choice is. With no span, the whole turn is corrected."""

    hint: str
    span: str | None = None
    skip: int = 0  # Later occurrences of the span, which are sound.


def correction(turn: Message, right_calls: list[RightCall]) -> Correction | None:
    """The calls are compared in order. None if they are the same."""
    calls = [call.function for call in turn.tool_calls or []]
    all_calls = ", then ".join(f"{right.name} with {_written(right.arguments)}" for right in right_calls)
    for call, right in zip(calls, right_calls, strict=False):
        if mistake := _mistake(call, right, all_calls):
            hint, quote = mistake
            return Correction(hint, quote.span, later_occurrences(quote.span, quote.rest, call, turn))
    if len(calls) == len(right_calls):
        return None
    count = "one call" if len(right_calls) == 1 else f"{len(right_calls)} calls"
    return Correction(f"Make exactly {count} now, in one turn: {all_calls}")


def _mistake(call: Function, right: RightCall, all_calls: str) -> tuple[str, Quote] | None:
    """The hint, and the first wrong part of the call."""
    whole_hint = f"Call {all_calls}"
    if call.name != right.name:
        return f'Use the tool "{right.name}". {whole_hint}', Quote(call.name, call.arguments)
    given = json_object(call.arguments)
    if given is None:
        return whole_hint, quote_broken(call.arguments)
    for name, value in given.items():
        if name not in right.arguments:
            _, _, rest = _written(given).partition(_written(name) + ":")
            return whole_hint, Quote(name, rest)
        wanted = right.arguments[name]
        if not _is_same(value, wanted):
            # Said twice, the fix is all but certain for the teacher, so the gate stays open until it is learned.
            hint = f'The user wants "{name}": {_written(wanted)}. {whole_hint}'
            return hint, quote_value(given, [name])
    if right.arguments.keys() - given.keys():  # The wrong choice was to close the call.
        return whole_hint, Quote(_written(given)[-2:], "")
    return None


def _is_same(value: Any, wanted: Any) -> bool:
    """5 is 5.0, but 1 is not true."""
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
