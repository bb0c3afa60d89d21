"""A private person's address or birth date.

No list says who is public. The words nearest to the value decide: those for a speaker, a relative or a record make it
private, and those for a public role or place do not.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from rwx_lightning.privacy.dates import DATE
from rwx_lightning.privacy.names import name_before
from rwx_lightning.privacy.passages import Passage
from rwx_lightning.privacy.places import find_addresses
from rwx_lightning.privacy.vocabulary import BIRTH, HOME, NEXT_NOUN, PRIVATE, PUBLIC_PLACE, PUBLIC_ROLE

_NEAR = 120  # Characters between a value and a word that says whose it is.
_FAR = _NEAR + 1
_EXAMPLE = re.compile(r"(?:such as|e\.g\.|for example|example:)\W{0,4}$")
_SPEAKERS = re.compile(r"\b(?:you|me|we)\b")
_SEAT_OF_GOVERNMENT = re.compile(r"1[01] downing st|1600 pennsylvania ave")
# A place's name takes an article or "is at", and a person's does not.
_PLACE_NAME = re.compile(
    r"(?:\b(?i:the|zu[mr]|das|der|el|la|le|il|het)(?: [A-Z][\w']{1,20}){1,4}(?:,| at)"
    r"|\b(?:is|are|stands|based|located|lived|steht|liegt|sich|est|trouve|está|encuentra|fica|trova)(?: \w{1,3}){1,2}"
    r"|находится[\w ]{0,12}) $"
)
_BIRTH_BEFORE = re.compile(rf"{BIRTH.pattern}|verif(?:y|ication)(?=[^.\n]{{0,20}}:)")
_BIRTH_AFTER = re.compile(
    r",? (?:[ia]s|that's) (?:my|his|her) [a-z ]{0,8}birth| geboren| \(dob|出生|に?生まれ|(?<=일)생"
)
_BOUND = re.compile(r"(?:before|after|between|since|vor dem|avant le|antes del?|以[前后後]|\s[<>]=?)\W{1,3}$")
_HISTORICAL = re.compile(r"(?<!\d)1(?:[0-8]\d|9[01])\d(?!\d)")
_RECENT_YEAR = re.compile(r"20(?:0[7-9]|[12]\d)")  # Few people so young are public figures.
_TIME_OF_DAY = re.compile(r" \d\d:\d\d:\d\d")  # Files are born too.
_YEAR = re.compile(r"(?:19|20|[-/.'])\d\d|\d[A-Z]{3}\d|\d年")  # A quick test for whether there may be a date.
_AS_ON_A_FORM = re.compile(  # After a sign, an abbreviation, or a label with no owner's name before it.
    r"(?:[:=>\n]|(?:[( ]b|geb)\.|docs.*"
    r"|(?<!'s )(?<![の的])(?:date of birth|geburtsdatum|naissance|nas?cimi?ento|рождения|生年月日|出生日期|생년월일)"
    r"(?: is| is the|[は是은])?)\W{0,3}$"
)


def _distance(cues: re.Pattern[str], before: str, after: str) -> int:
    """Words before a value say more of it than words after it."""
    earlier = [len(before) - cue.end() for cue in cues.finditer(before)]
    later = [2 * cue.start() for cue in cues.finditer(after)]
    return min([*earlier, *later, _FAR])


@lru_cache(maxsize=4096)
def _is_public_record(record: str, public: re.Pattern[str]) -> bool:
    return bool(public.search(record)) and not PRIVATE.search(record)


def _around(lowered: str, start: int, stop: int) -> tuple[str, str]:
    before = lowered[max(0, start - _NEAR) : start]
    after = lowered[stop - 1 : stop + _NEAR // 2]
    return before.replace("_", " "), after.replace("_", " ")


def _is_private_address(passage: Passage, lowered: str, start: int, stop: int) -> bool:
    """One that nothing marks as public is taken for a home."""
    before, after = _around(lowered, start, stop)
    if _EXAMPLE.search(before) or _SEAT_OF_GOVERNMENT.match(lowered, start):
        return False
    public = min(_distance(PUBLIC_PLACE, before, after), _distance(PUBLIC_ROLE, before, after))
    if public < _FAR:
        # "You" and "me" are in any chat, so beside a public place they must be the nearer by far.
        return 2 * _distance(PRIVATE, before, after) < public
    is_lived_in = PRIVATE.search(before) or HOME.search(after)
    if not is_lived_in and _PLACE_NAME.search(passage.text, max(0, start - _NEAR), start):
        return False
    return not _is_public_record(passage.record, PUBLIC_PLACE)


def _is_private_birth(lowered: str, start: int, stop: int) -> bool:
    """One that nothing marks as private is taken for general knowledge."""
    before, after = _around(lowered, start, stop)
    if _EXAMPLE.search(before) or _BOUND.search(before) or _TIME_OF_DAY.match(lowered, stop):
        return False
    private = _distance(PRIVATE, before, _SPEAKERS.sub("", after))  # Anyone's birth may be told of to "you".
    public = _distance(PUBLIC_ROLE, before, after)
    if public < _FAR:
        return 2 * private < public
    return private < _FAR or bool(_RECENT_YEAR.search(lowered, start, stop) or _AS_ON_A_FORM.search(before))


@lru_cache(maxsize=4096)
def _is_birth_key(key: str) -> bool:
    return bool(BIRTH.search(key))


def _describes_a_noun(cue: re.Match[str]) -> bool:
    return cue[0].startswith("birth") and bool(NEXT_NOUN.match(cue.string, cue.end()))


def _birth_dates(passage: Passage, lowered: str) -> Iterator[re.Match[str]]:
    text = passage.text
    if _is_birth_key(passage.key) and not _is_public_record(passage.record, PUBLIC_ROLE):
        yield from DATE.finditer(text)
    elif len(text) > 10 and _YEAR.search(text):
        cues = [cue for cue in _BIRTH_BEFORE.finditer(lowered) if not _describes_a_noun(cue)]
        dates = [DATE.search(text, cue.end(), cue.end() + 60) for cue in cues]
        for cue in _BIRTH_AFTER.finditer(lowered):
            dates.append(DATE.search(text, max(0, cue.start() - 30), cue.start()))
        yield from (date for date in dates if date and _is_private_birth(lowered, *date.span()))


def find_people(passage: Passage, lowered: str) -> Iterator[tuple[str, str]]:
    text = passage.text
    addresses = [span for span in find_addresses(passage) if _is_private_address(passage, lowered, *span)]
    births = [date.span() for date in _birth_dates(passage, lowered) if not _HISTORICAL.search(date[0])]
    for kind, spans in (("address", addresses), ("birth date", births)):
        for start, stop in spans:
            yield kind, text[start:stop]
            if name := name_before(text[max(0, start - _NEAR) : start]):
                yield "name", name
