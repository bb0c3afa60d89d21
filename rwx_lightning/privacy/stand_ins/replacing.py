"""Find where known values are written in a text, in one pass however many values there are, and replace them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.reading.spelling import digits_of, lower_case

DIGIT_RUN = re.compile(r"\d(?:[ ()./-]{0,3}\d){6,}")  # Seven digits or more, however punctuated: 415) 555-0132

# Replacing one of these values would break the session, even if a person is called so.
_SCHEMA_WORDS = ("system", "developer", "user", "assistant", "tool", "function", "success", "failure")
_MAX_CODE_LENGTH = 3  # A word in capitals that is this short may be a code: MIA is an airport.
_MIN_DISTINCTIVE_LENGTH = 7  # A shorter value, such as a postcode, turns up by chance inside amounts and ids.
_INDEXED_LENGTH = 2  # Values are looked up by so many of their first characters.

# Each of these is matched against the few characters before or after a value.
_CAPITALS_BEFORE = re.compile(r"[A-Z][ /]$")
_CAPITALS_AFTER = re.compile(r"[ /][A-Z]{2}")
_USER_NAME_BEFORE = re.compile(r"\w[._]")  # The "a_" of mia_li
_USER_NAME_AFTER = re.compile(r"[._]\w|[\d@]")  # The "_l" of mia_li, or the "8" of mia88
_END_OF_JSON_VALUE = re.compile(r'\\*"[^:]')  # With a colon, it would be the end of a key.
_WORD_BEFORE = re.compile(r"(?<!\\)[\w$]$|\d\.$", re.ASCII)  # The n of an escaped line break is no letter.
_WORD_AFTER = re.compile(r"\w|\.\d", re.ASCII)


class Replacement(NamedTuple):
    """One spelling of a personal value, and what is written in its place."""

    value: str
    kind: str
    stand_in: str
    core: str  # What all spellings of the value have in common.


class Place(NamedTuple):
    """Where a text has a value, with the stand-in as it is to be written there."""

    start: int
    stop: int
    stand_in: str
    core: str


class Replacer:
    """Finds the places of many values at once.

    `literals` match in any letter case. `numbers` are digits alone, and match with any punctuation between them.
    """

    def __init__(self, literals: list[Replacement], numbers: list[Replacement]) -> None:
        self._literals = {lower_case(entry.value): entry for entry in literals if len(entry.value) >= _INDEXED_LENGTH}
        self._lengths_by_opening: defaultdict[str, set[int]] = defaultdict(set)
        for value in self._literals:
            self._lengths_by_opening[value[:_INDEXED_LENGTH]].add(len(value))
        self._opening = _opening_pattern(self._literals)

        self._numbers = {entry.value: entry for entry in numbers}
        self._number_lengths = sorted({len(digits) for digits in self._numbers}, reverse=True)

    def places(self, text: str) -> list[Place]:
        places = list(self._literal_places(text))
        if self._numbers:
            for run in DIGIT_RUN.finditer(text):
                places += self._number_places(text, run)
        return places

    def _literal_places(self, text: str) -> Iterator[Place]:
        lowered = lower_case(text)
        for opening in self._opening.finditer(lowered):
            start = opening.start()
            for length in self._lengths_by_opening[lowered[start : start + _INDEXED_LENGTH]]:
                replacement = self._literals.get(lowered[start : start + length])
                if replacement is None:
                    continue
                stop = start + len(replacement.value)
                if stand_in := _fitted(replacement, text, start, stop):
                    yield Place(start, stop, stand_in, replacement.core)

    def _number_places(self, text: str, run: re.Match[str]) -> Iterator[Place]:
        """A number must end where a group of digits does. It may start anywhere, as after a country code."""
        offsets = [run.start() + digit.start() for digit in re.finditer(r"\d", run[0])]
        digits = digits_of(run[0])
        group_end = 0
        for group in re.findall(r"\d+", run[0]):
            group_end += len(group)
            for length in self._number_lengths:
                if length > group_end:
                    continue
                number = self._numbers.get(digits[group_end - length : group_end])
                if number is None:
                    continue
                start = offsets[group_end - length]
                stop = offsets[group_end - 1] + 1
                punctuation = re.sub(r"\d", "{}", text[start:stop])
                yield Place(start, stop, punctuation.format(*number.stand_in), number.core)


def replaced(text: str, places: list[Place]) -> tuple[str, str]:
    """The text with stand-ins, and the text with a NUL for each stand-in.

    Of two places that overlap, the earlier counts. Of two that start together, the longer does.
    """
    pieces: list[str] = []
    untouched = []
    position = 0
    for place in sorted(places, key=lambda place: (place.start, -place.stop)):
        if place.start >= position:
            before = text[position : place.start]
            pieces += (before, place.stand_in)
            untouched.append(before)
            position = place.stop
    rest = text[position:]
    return "".join([*pieces, rest]), "\0".join([*untouched, rest])


def _opening_pattern(values: Collection[str]) -> re.Pattern[str]:
    """Matches the first character of any value, if the next two fit too. It takes only one, so values may overlap."""
    openings = [f"{first}(?={_any_opening(rests, 2)})" for first, rests in _by_first_character(values).items()]
    return re.compile("|".join(openings) or "(?!)")


def _any_opening(values: Collection[str], length: int) -> str:
    """A pattern for the first characters of any value. It is a tree, so more values do not slow it down."""
    if not length or "" in values:
        return ""
    branches = [first + _any_opening(rests, length - 1) for first, rests in _by_first_character(values).items()]
    return f"(?:{'|'.join(branches)})"


def _by_first_character(values: Collection[str]) -> dict[str, set[str]]:
    rests = defaultdict(set)
    for value in values:
        rests[re.escape(value[0])].add(value[1:])
    return rests


def _fitted(replacement: Replacement, text: str, start: int, stop: int) -> str | None:
    """The stand-in, or None if what is written there is a piece of something else, such as an amount or an id."""
    written = text[start:stop]
    before = text[max(0, start - 2) : start]
    after = text[stop : stop + 3]
    if replacement.kind == kinds.NAME:
        return _fitted_name(replacement, written, before, after)
    if written[0].isdigit() and before[-1:].isdigit():
        return None
    if written[-1].isdigit() and after[:1].isdigit():
        return None
    if len(written) < _MIN_DISTINCTIVE_LENGTH and (_WORD_BEFORE.search(before) or _WORD_AFTER.match(after)):
        return None
    return replacement.stand_in


def _fitted_name(name: Replacement, written: str, before: str, after: str) -> str | None:
    """The stand-in in the letter case of what is written, or None if that is another word than the name."""
    follows_letter = before[-1:].isalpha() and not before.startswith("\\")
    if follows_letter or after[:1].isalpha():
        return None

    if written.isupper():
        is_among_capitals = _CAPITALS_BEFORE.search(before) or _CAPITALS_AFTER.match(after)
        is_code = len(written) <= _MAX_CODE_LENGTH and not is_among_capitals
        if is_code and not name.value.isupper():
            return None
        return name.stand_in.upper()

    if written.islower():
        # Will and Li are words too, so in lower case a name counts only in a user name, or as a whole value.
        is_in_user_name = _USER_NAME_AFTER.match(after) or _USER_NAME_BEFORE.fullmatch(before)
        is_whole_value = before.endswith('"') and _END_OF_JSON_VALUE.match(after) and written not in _SCHEMA_WORDS
        if is_in_user_name or is_whole_value or name.value.islower():
            return name.stand_in.lower()
        return None

    return name.stand_in
