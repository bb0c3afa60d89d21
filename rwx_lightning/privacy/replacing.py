"""Where known values are written in a text, in one pass however many values there are."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rwx_lightning.privacy.spelling import lower_case

DIGIT_RUN = re.compile(r"\d(?:[ ()./-]{0,3}\d){6,}")

_OUR_WORDS = ("system", "developer", "user", "assistant", "tool", "function", "success", "failure")


class Replacement(NamedTuple):
    value: str
    kind: str
    stand_in: str
    core: str  # The same for every spelling of the value.


class Place(NamedTuple):
    start: int
    stop: int
    stand_in: str
    core: str


def _fitted_name(name: Replacement, written: str, before: str, after: str) -> str | None:
    """Will and Li are words too, so in lower case a name counts only in a user name, or as a whole value."""
    if (before[-1:].isalpha() and before[0] != "\\") or after[:1].isalpha():
        return None
    is_in_capitals = re.search(r"[A-Z][ /]\||\|[ /][A-Z]{2}", f"{before}|{after}")
    is_code = written.isupper() and len(written) <= 3 and not is_in_capitals  # MIA is an airport.
    if is_code and not name.value.isupper():
        return None
    if not written.islower():
        return name.stand_in.upper() if written.isupper() else name.stand_in
    is_part = re.match(r"[._]\w|[\d@]", after) or re.fullmatch(r"\w[._]", before)
    is_value = before.endswith('"') and re.match(r'\\*"[^:]', after) and written not in _OUR_WORDS
    return name.stand_in.lower() if is_part or is_value or name.value.islower() else None


def _fitted(replacement: Replacement, text: str, start: int, stop: int) -> str | None:
    """The stand-in, unless what is written there is a piece of something else, such as an amount or an id."""
    written, before, after = text[start:stop], text[max(0, start - 2) : start], text[stop : stop + 3]
    if replacement.kind == "name":
        return _fitted_name(replacement, written, before, after)
    if (written[0].isdigit() and before[-1:].isdigit()) or (written[-1].isdigit() and after[:1].isdigit()):
        return None
    is_in_word = re.search(r"(?<!\\)[\w$]$|\d\.$", before, re.ASCII) or re.match(r"\w|\.\d", after, re.ASCII)
    return None if is_in_word and len(written) < 7 else replacement.stand_in


def _by_first_character(values: Collection[str]) -> dict[str, set[str]]:
    rests = defaultdict(set)
    for value in values:
        rests[re.escape(value[0])].add(value[1:])
    return rests


def _any_opening(values: Collection[str], length: int) -> str:
    """A pattern for the first characters of any value. It is a tree, so more values do not slow it down."""
    if not length or "" in values:
        return ""
    branches = [first + _any_opening(rests, length - 1) for first, rests in _by_first_character(values).items()]
    return f"(?:{'|'.join(branches)})"


class Replacer:
    def __init__(self, replacements: list[Replacement], numbers: list[Replacement]) -> None:
        """`replacements` match in any letter case. `numbers` are digits alone, and match with any punctuation."""
        self._replacements = {lower_case(entry.value): entry for entry in replacements if len(entry.value) > 1}
        self._numbers = {entry.value: entry for entry in numbers}
        self._number_lengths = sorted({len(digits) for digits in self._numbers}, reverse=True)
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)  # Of the values with each first two characters.
        for value in self._replacements:
            self._lengths[value[:2]].add(len(value))
        branches = _by_first_character(self._replacements)
        openings = [f"{first}(?={_any_opening(rests, 2)})" for first, rests in branches.items()]
        self._opening = re.compile("|".join(openings) or "(?!)")

    def _literal_places(self, text: str) -> Iterator[Place]:
        lowered = lower_case(text)
        for opening in self._opening.finditer(lowered):
            start = opening.start()
            for length in self._lengths[lowered[start : start + 2]]:
                replacement = self._replacements.get(lowered[start : start + length])
                if replacement and (stand_in := _fitted(replacement, text, start, start + len(replacement.value))):
                    yield Place(start, start + len(replacement.value), stand_in, replacement.core)

    def _number_places(self, text: str) -> Iterator[Place]:
        for run in DIGIT_RUN.finditer(text) if self._numbers else ():
            offsets = [run.start() + digit.start() for digit in re.finditer(r"\d", run[0])]
            digits = re.sub(r"\D", "", run[0])
            count = 0
            for group in re.findall(r"\d+", run[0]):
                count += len(group)
                for length in self._number_lengths:
                    if length <= count and (number := self._numbers.get(digits[count - length : count])):
                        start, stop = offsets[count - length], offsets[count - 1] + 1
                        punctuated = re.sub(r"\d", "{}", text[start:stop]).format(*number.stand_in)
                        yield Place(start, stop, punctuated, number.core)

    def places(self, text: str) -> list[Place]:
        return [*self._literal_places(text), *self._number_places(text)]


def replaced(text: str, places: list[Place]) -> tuple[str, str]:
    """The text with stand-ins, and with gaps for them. Of two places that overlap, the earlier or longer counts."""
    kept, stand_ins, done = [], [], 0
    for place in sorted(places, key=lambda place: (place.start, -place.stop)):
        if place.start >= done:
            kept.append(text[done : place.start])
            stand_ins.append(place.stand_in)
            done = place.stop
    changed = "".join(before + stand_in for before, stand_in in zip(kept, stand_ins, strict=True))
    return changed + text[done:], "\0".join([*kept, text[done:]])
