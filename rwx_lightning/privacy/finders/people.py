"""Find a private person's address or birth date.

No list says who is public. The words nearest to the value decide: those for a speaker, a relative or a record make it
private, and those for a public role or place do not.
"""

import re
from collections.abc import Iterator

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.finders.addresses import find_addresses
from rwx_lightning.privacy.finders.dates import DATE
from rwx_lightning.privacy.finders.names import name_at_end
from rwx_lightning.privacy.kinds import Finding
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.vocabulary import BIRTH, HOME, NEXT_NOUN, PRIVATE, PUBLIC_PLACE, PUBLIC_ROLE, has_word

# Distances are in characters.
_REACH = 120  # Between a value and a word that says whose it is.
_OUT_OF_REACH = _REACH + 1
_COST_OF_FOLLOWING = 2  # A word after a value says less of it than one before, so it counts as twice as far.
_PRIVATE_HANDICAP = 2  # "You" and "me" are in any chat, so they must be twice as near as a public word to outweigh it.
_DATE_AFTER_CUE = 60  # From "born" to the end of its date.
_DATE_BEFORE_CUE = 30  # From the start of a date to "is my birthday".
_BARE_DATE_LENGTH = len("1988-11-23")

_EXAMPLE = re.compile(r"(?:such as|e\.g\.|for example|example:)\W{0,4}$")
_SEAT_OF_GOVERNMENT = re.compile(r"1[01] downing st|1600 pennsylvania ave")
# A place's name takes an article or "is at", and a person's does not.
_PLACE_BEFORE = re.compile(
    r"(?:\b(?i:the|zu[mr]|das|der|el|la|le|il|het)(?: [A-Z][\w']{1,20}){1,4}(?:,| at)"  # the Blue Note at
    r"|\b(?:is|are|stands|based|located|lived|steht|liegt|sich|est|trouve|está|encuentra|fica|trova)"
    r"(?: \w{1,3}){1,2}"  # located at, liegt in der
    r"|находится[\w ]{0,12}) $"
)

_MAY_HOLD_DATE = re.compile(r"(?:19|20|[-/.'])\d\d|\d[A-Z]{3}\d|\d年")  # A quick test, which most passages fail.
_BIRTH_BEFORE = re.compile(rf"{BIRTH.pattern}|verif(?:y|ication)(?=[^.\n]{{0,20}}:)")  # "born", "to verify you:"
_BIRTH_AFTER = re.compile(
    r",? (?:[ia]s|that's) (?:my|his|her) [a-z ]{0,8}birth"  # is my date of birth
    r"| geboren| \(dob|出生|に?生まれ|(?<=일)생"
)
_SPEAKERS = re.compile(r"\b(?:you|me|we)\b")
# "Born before 1 May 1990" is a rule, and nobody's birth.
_BOUND = re.compile(r"(?:before|after|between|since|vor dem|avant le|antes del?|以[前后後]|\s[<>]=?)\W{1,3}$")
_HISTORICAL_YEAR = re.compile(r"(?<!\d)1(?:[0-8]\d|9[01])\d(?!\d)")  # Before 1920.
_RECENT_YEAR = re.compile(r"20(?:0[7-9]|[12]\d)")  # Few people so young are public figures.
_TIME_OF_DAY = re.compile(r" \d\d:\d\d:\d\d")  # `stat` gives a file's "Birth" too.
_DATE_OF_BIRTH = "date of birth|geburtsdatum|naissance|nas?cimi?ento|рождения|生年月日|出生日期|생년월일"
_AS_ON_A_FORM = re.compile(
    r"(?:[:=>\n]"  # After a sign,
    r"|(?:[( ]b|geb)\.|docs.*"  # or "b.", "geb." or an airline's DOCS entry,
    rf"|(?<!'s )(?<![の的])(?:{_DATE_OF_BIRTH})(?: is| is the|[は是은])?"  # or a label with no owner's name before it.
    r")\W{0,3}$"
)


def find_people(passage: Passage, lowered: str) -> Iterator[Finding]:
    for start, stop in find_addresses(passage):
        if _is_private_address(passage, lowered, start, stop):
            yield from _with_owner(passage.text, start, stop, kinds.ADDRESS)
    for date in _private_birth_dates(passage, lowered):
        if not _HISTORICAL_YEAR.search(date[0]):
            yield from _with_owner(passage.text, date.start(), date.end(), kinds.BIRTH_DATE)


def _with_owner(text: str, start: int, stop: int, kind: str) -> Iterator[Finding]:
    """The value there, and the name that is written just before it, if any is."""
    yield Finding(text[start:stop], kind)
    if name := name_at_end(text[max(0, start - _REACH) : start]):
        yield Finding(name, kinds.NAME)


def _is_private_address(passage: Passage, lowered: str, start: int, stop: int) -> bool:
    """An address that nothing marks as public is taken for a home."""
    before, after = _words_around(lowered, start, stop)
    if _EXAMPLE.search(before) or _SEAT_OF_GOVERNMENT.match(lowered, start):
        return False
    to_public = min(_distance(PUBLIC_PLACE, before, after), _distance(PUBLIC_ROLE, before, after))
    if to_public < _OUT_OF_REACH:
        to_private = _distance(PRIVATE, before, after)
        return _PRIVATE_HANDICAP * to_private < to_public
    is_lived_in = PRIVATE.search(before) or HOME.search(after)
    if not is_lived_in and _PLACE_BEFORE.search(passage.text, max(0, start - _REACH), start):
        return False
    return not _is_public_record(passage.record, PUBLIC_PLACE)


def _private_birth_dates(passage: Passage, lowered: str) -> Iterator[re.Match[str]]:
    text = passage.text
    if has_word(BIRTH, passage.key) and not _is_public_record(passage.record, PUBLIC_ROLE):
        yield from DATE.finditer(text)
    elif len(text) > _BARE_DATE_LENGTH and _MAY_HOLD_DATE.search(text):
        for date in _dates_near_birth_words(text, lowered):
            if date and _is_private_birth(lowered, *date.span()):
                yield date


def _dates_near_birth_words(text: str, lowered: str) -> Iterator[re.Match[str] | None]:
    for cue in _BIRTH_BEFORE.finditer(lowered):
        describes_a_noun = cue[0].startswith("birth") and NEXT_NOUN.match(lowered, cue.end())  # "birth rate"
        if not describes_a_noun:
            yield DATE.search(text, cue.end(), cue.end() + _DATE_AFTER_CUE)
    for cue in _BIRTH_AFTER.finditer(lowered):
        yield DATE.search(text, max(0, cue.start() - _DATE_BEFORE_CUE), cue.start())


def _is_private_birth(lowered: str, start: int, stop: int) -> bool:
    """A birth date that nothing marks as private is taken for general knowledge."""
    before, after = _words_around(lowered, start, stop)
    if _EXAMPLE.search(before) or _BOUND.search(before) or _TIME_OF_DAY.match(lowered, stop):
        return False
    to_private = _distance(PRIVATE, before, _SPEAKERS.sub("", after))  # Anyone's birth may be told of to "you".
    to_public = _distance(PUBLIC_ROLE, before, after)
    if to_public < _OUT_OF_REACH:
        return _PRIVATE_HANDICAP * to_private < to_public
    if to_private < _OUT_OF_REACH:
        return True
    return bool(_RECENT_YEAR.search(lowered, start, stop) or _AS_ON_A_FORM.search(before))


def _words_around(lowered: str, start: int, stop: int) -> tuple[str, str]:
    before = lowered[max(0, start - _REACH) : start]
    # The value's last character is included, since `PUBLIC_ROLE` looks back at it in "(born 4 May 1961) is an".
    after = lowered[stop - 1 : stop + _REACH // _COST_OF_FOLLOWING]
    return before.replace("_", " "), after.replace("_", " ")


def _distance(cues: re.Pattern[str], before: str, after: str) -> int:
    """How far a value is from the nearest of the cues in the text before and after it."""
    earlier = [len(before) - cue.end() for cue in cues.finditer(before)]
    later = [_COST_OF_FOLLOWING * cue.start() for cue in cues.finditer(after)]
    return min([*earlier, *later, _OUT_OF_REACH])


def _is_public_record(record: str, public: re.Pattern[str]) -> bool:
    return has_word(public, record) and not has_word(PRIVATE, record)
