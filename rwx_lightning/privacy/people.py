"""A private person's address or birth date.

No list says who is public. The words nearest to the value decide: those for a speaker, a relative or a record make it
private, and those for a public role or place do not.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from rwx_lightning.privacy.dates import DATE
from rwx_lightning.privacy.names import NAME, name_before
from rwx_lightning.privacy.passages import Passage
from rwx_lightning.privacy.places import find_addresses
from rwx_lightning.privacy.vocabulary import BIRTH, PRIVATE, PUBLIC_PLACE, PUBLIC_ROLE

_NEAR = 120  # Characters between a value and a word that says whose it is.
_FAR = _NEAR + 1
_EXAMPLE = re.compile(r"(?:such as|e\.g\.|for example|example:)\W{0,4}$")
_SEAT_OF_GOVERNMENT = re.compile(r"1[01] downing st|1600 pennsylvania ave")
_LOCATING = re.compile(
    r"(?:\b(?:is|are|stands|based|lived|steht|est|está) \w{1,3}|\b[Tt]he(?: [A-Z][\w']{1,20}){1,4}(?:,| at)) $"
)
_VERIFYING = re.compile(r"verif(?:y|ication)[^.\n]{0,20}:")
_BIRTH_AFTER = re.compile(r" (?:is my [a-z ]{0,8}birth|geboren|\(dob)|出生|に?生まれ|(?<=일)생")
_HISTORICAL = re.compile(r"(?<!\d)1(?:[0-8]\d|9[01])\d(?!\d)")
_RECENT_YEAR = re.compile(r"20(?:0[7-9]|[12]\d)")  # Few people so young are public figures.
_YEAR = re.compile(r"(?:19|20|[-/.'])\d\d|\d[A-Z]{3}\d|\d年")  # A quick test for whether there may be a date.
_TOLD_OF_BIRTH = re.compile(r"(?:was born|geboren|nació|née? le|nat[oa] il)[\w ]{0,24}$")
_AS_ON_A_FORM = re.compile(
    r"(?:birth ?(?:date|day)?\W{0,2}[:=>]|date of birth|geburtsdatum|naissance|nacimiento"
    r"|nascimento|рождения|[( ]b\.|geb\.|docs|\n|生年月日|出生日期|생년월일).{0,40}$"
)
_NAME_THEN_BIRTH = re.compile(rf"{NAME}(?: \(|, | \| )(?:born|b\.)[ :]*(?:on )?$")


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
    if _distance(PRIVATE, before, "") == _FAR and _LOCATING.search(passage.text[max(0, start - _NEAR) : start]):
        return False
    return not _is_public_record(passage.record, PUBLIC_PLACE)


def _is_private_birth(passage: Passage, lowered: str, start: int, stop: int) -> bool:
    """One that nothing marks as private is taken for general knowledge."""
    before, after = _around(lowered, start, stop)
    # Anyone's birth may be told of to "you".
    private = _distance(PRIVATE, before, "" if _TOLD_OF_BIRTH.search(before) else after)
    public = _distance(PUBLIC_ROLE, before, after)
    if public < _FAR:
        return 2 * private < public
    if private < _FAR or _RECENT_YEAR.search(lowered, start, stop):
        return True
    written = passage.text[max(0, start - _NEAR) : start]
    return bool(_AS_ON_A_FORM.search(before) or _NAME_THEN_BIRTH.search(written))


@lru_cache(maxsize=4096)
def _is_birth_key(key: str) -> bool:
    return bool(BIRTH.search(key))


def _birth_dates(passage: Passage, lowered: str) -> Iterator[re.Match[str]]:
    text = passage.text
    if _is_birth_key(passage.key) and not _is_public_record(passage.record, PUBLIC_ROLE):
        yield from DATE.finditer(text)
    elif len(text) > 10 and _YEAR.search(text):
        cues = [*BIRTH.finditer(lowered), *_VERIFYING.finditer(lowered)]
        dates = [DATE.search(text, cue.end(), cue.end() + 60) for cue in cues]
        for cue in _BIRTH_AFTER.finditer(lowered):
            dates.append(DATE.search(text, max(0, cue.start() - 30), cue.start()))
        yield from (date for date in dates if date and _is_private_birth(passage, lowered, *date.span()))


def find_people(passage: Passage, lowered: str) -> Iterator[tuple[str, str]]:
    text = passage.text
    addresses = [span for span in find_addresses(passage, lowered) if _is_private_address(passage, lowered, *span)]
    births = [date.span() for date in _birth_dates(passage, lowered) if not _HISTORICAL.search(date[0])]
    for kind, spans in (("address", addresses), ("birth date", births)):
        for start, stop in spans:
            yield kind, text[start:stop]
            if name := name_before(text[max(0, start - _NEAR) : start]):
                yield "name", name
