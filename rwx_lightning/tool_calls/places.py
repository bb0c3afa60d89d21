"""The single values in a call's arguments, each with the keys and indices that lead to it."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.sessions.schema import Function
from rwx_lightning.sessions.spans import occurrences
from rwx_lightning.sessions.values import as_text, json_object

Place = tuple[str | int, ...]  # The keys and indices that lead to a value in a call's arguments.

_SHORTEST_TEXT = 3  # Characters. A shorter value turns up in any text.


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each value that holds no other, in the order of the text."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from leaves(item, (*place, key))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from leaves(item, (*place, index))
    else:
        yield place, value


def name_of(place: Place) -> str:
    """The place as a hint names it, such as `flights[0].date`. It is empty for the arguments as a whole."""
    name = ""
    for step in place:
        name += f"[{step}]" if isinstance(step, int) else f".{step}"
    return name.removeprefix(".")


def is_written_in(value: Any, text: str) -> bool:
    """Whether a string or a number stands on its own in the text, and is long enough for that not to be chance."""
    if type(value) not in (str, int, float):
        return False
    written = as_text(value).strip()
    if len(written) < _SHORTEST_TEXT or written not in text:
        return False
    return bool(occurrences(written, text))


def named_in(message: str, call: Function) -> dict[Place, str]:
    """The call's values that an error's message repeats."""
    arguments = json_object(call.arguments) or {}
    return {place: as_text(value) for place, value in leaves(arguments) if is_written_in(value, message)}
