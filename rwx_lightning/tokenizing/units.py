"""Compare renderings word by word and tag by tag, so that `<think>` and `</think>` share no prefix."""

import re

_UNIT = re.compile(r"<[^<>\s]+>|\[[/A-Z_]+\]|\w+|.", re.DOTALL)


def units(text: str) -> list[str]:
    """The text's tags, words and other characters, in order."""
    return _UNIT.findall(text)


def _shared_units(first: list[str], second: list[str]) -> list[str]:
    shared = []
    for unit, other in zip(first, second, strict=False):
        if unit != other:
            break
        shared.append(unit)
    return shared


def shared_start(first: str, second: str) -> str:
    """The whole units that both texts start with."""
    return "".join(_shared_units(units(first), units(second)))


def shared_end(first: str, second: str) -> str:
    """The whole units that both texts end with."""
    backwards = _shared_units(units(first)[::-1], units(second)[::-1])
    return "".join(reversed(backwards))
