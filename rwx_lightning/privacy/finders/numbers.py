"""Find phone, card, bank and national id numbers. A checksum decides first, then a label, then the number's shape."""

import re
from collections.abc import Iterator

from stdnum import iban

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.finders.cards import find_cards
from rwx_lightning.privacy.finders.labels import label_of_number
from rwx_lightning.privacy.finders.national_ids import is_national_id
from rwx_lightning.privacy.finders.phones import is_international_phone, is_national_phone
from rwx_lightning.privacy.kinds import Finding
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.reading.spelling import digits_of
from rwx_lightning.privacy.vocabulary import label_of_key

_MIN_LENGTH = 6
_MIN_PHONE_LENGTH_IN_PROSE = 8  # A shorter number is a phone's only if it fills a field of its own.
_MIN_DIGITS_IF_LABELLED = 6
_MIN_DIGITS_IN_CODE = 5
_MIN_DIGITS_FOR_CHECKSUM = 11
_COUNTING_UP = "01234567890123456"
_KNOWN_BY_LABEL = (kinds.BANK, kinds.NATIONAL_ID)  # Their shapes are too many to list.

_SEVERAL_DIGITS = re.compile(r"\d(?:\d{3}|(?:\D{0,3}\d){4})")  # A quick test: 4 digits in a row, or 5 close together.
_PLAIN_NUMBER = re.compile(  # +1 (415) 555-0132
    r"[+(\d]"  # The first character comes before the checks on it, so that the search can skip to it.
    r"(?<![\w-].)(?<!\d\..)"  # It is not within a word or a decimal,
    r"(?!(?<=\+) )"  # nor the plus of a sum.
    r"(?:(?<=\()\+\d)?"  # A bracket may open a country code: (+49)
    r"(?:(?:[ ./-]|\) ?|\)-| ?\(| [/-] )?\d){4,30}"  # Each digit may follow some punctuation.
    r"(?![\d@]|[a-wyzA-Z_]|[.:-]\d|,\d{3}\b(?![.,\d]))",  # No word, time or amount runs on. An x starts an extension.
    re.ASCII,
)
_NO_IDENTIFIER = re.compile(
    r"(19|20)\d\d[-/.]\d\d?[-/.]\d\d?( .*)?"  # 2024-04-05
    r"|\d\d?[-/.]\d\d?[-/.](19|20)\d\d( .*)?"  # 05/04/2024
    r"|(19|20)\d\d ?- ?(19|20)\d\d"  # 1998-2004
    r"|\d+000 ?- ?\d+000"  # 40000-60000
    r"|\+?\d+\.\d+"  # 3.141592
    r"|\d{1,3}(\.\d{1,3}){3}(/\d\d?)?"  # 10.0.12.0/24
)
_CODE = re.compile(
    r"\b(?:(?:[A-Z]{1,2}[ -]?|[A-Z]{3,6})\d[A-Z\d]{0,40}(?:[ -][A-Z\d]{1,9}){0,8}"  # QQ 12 34 56 C
    r"|\d[\d-]{5,17}[A-Z][A-Z\d]{0,4})\b",  # 12345678Z
    re.ASCII,
)
_IBAN = re.compile(r"(?<![a-z\d])[a-z]{2}\d\d(?:[ -]?[a-z\d]){11,30}", re.ASCII)  # de89 3704 0044 0532 0130 00
_DIGIT_WORD = "(?:zero|oh|one|two|three|four|five|six|seven|eight|nine|double)"
_SPOKEN_NUMBER = re.compile(rf"\b{_DIGIT_WORD}(?:[ ,-]{{1,2}}{_DIGIT_WORD}){{6,20}}\b")


def find_numbers(passage: Passage, lowered: str) -> Iterator[Finding]:
    is_digits = lowered.isdigit()
    if is_digits and len(lowered) < _MIN_DIGITS_FOR_CHECKSUM and label_of_key(passage.key) == kinds.THING:
        return  # The id of an order or the like is the commonest field of all, so it is passed over at once.
    if _SEVERAL_DIGITS.search(lowered):
        yield from _plain_numbers(passage)
        yield from find_cards(passage)
        if not is_digits:
            yield from _ibans(passage, lowered)
            yield from _codes(passage)
    if " " in lowered:
        yield from _spoken_numbers(passage, lowered)


def _plain_numbers(passage: Passage) -> Iterator[Finding]:
    """Numbers of digits and punctuation alone."""
    text = passage.text
    for match in _PLAIN_NUMBER.finditer(text):
        number = _without_open_bracket(match[0])
        if len(number) < _MIN_LENGTH or _NO_IDENTIFIER.fullmatch(number):
            continue
        label = label_of_number(passage, *match.span())
        if label == kinds.PHONE and len(number) < _MIN_PHONE_LENGTH_IN_PROSE and number != text:
            continue
        is_added_line_of_diff = number[1:].isdigit() and text.endswith("\n+", 0, match.start() + 1)
        if is_added_line_of_diff and not label:
            continue
        if kind := _kind_of_plain_number(number, label):
            yield Finding(number, kind)


def _without_open_bracket(number: str) -> str:
    """A bracket that is not closed belongs to the prose: "(555-0132" and "555-0132 (9" are both "555-0132"."""
    if ")" in number:
        return number
    before_bracket, _, _ = number.removeprefix("(").partition("(")
    return before_bracket.strip()


def _kind_of_plain_number(number: str, label: str | None) -> str | None:
    digits = digits_of(number)
    is_placeholder = len(set(digits)) == 1 or digits in _COUNTING_UP
    if is_placeholder:
        return None
    if is_national_id(number, label):
        return kinds.NATIONAL_ID

    is_labelled_phone = label == kinds.PHONE
    dials_abroad = number.startswith("00") and " " in number and label != kinds.THING
    if "+" in number or dials_abroad:
        if is_international_phone(number):
            return kinds.PHONE
        if not is_labelled_phone:
            return None
    if label in _KNOWN_BY_LABEL and len(digits) >= _MIN_DIGITS_IF_LABELLED:
        return label
    if label != kinds.THING and is_national_phone(number, digits, is_labelled=is_labelled_phone):
        return kinds.PHONE
    return None


def _ibans(passage: Passage, lowered: str) -> Iterator[Finding]:
    for match in _IBAN.finditer(lowered):
        for reading in _readings(passage.text[match.start() : match.end()]):
            if iban.is_valid(reading, check_country=False):
                yield Finding(reading, kinds.BANK)


def _codes(passage: Passage) -> Iterator[Finding]:
    """Numbers with capitals in them."""
    for match in _CODE.finditer(passage.text):
        code = match[0]
        if not _SEVERAL_DIGITS.search(code):
            continue
        label = label_of_number(passage, *match.span())
        national_ids = [reading for reading in _readings(code) if is_national_id(reading, label)]
        if national_ids:
            yield Finding(national_ids[0], kinds.NATIONAL_ID)
        elif label in _KNOWN_BY_LABEL and len(digits_of(code)) >= _MIN_DIGITS_IN_CODE:
            yield Finding(code, label)


def _readings(code: str) -> list[str]:
    """A pattern may have run on into the next words, so "AB 12 OK" is also read as "AB 12" and as "AB"."""
    parts = re.split(r"(?=[ -])", code)
    return ["".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _spoken_numbers(passage: Passage, lowered: str) -> Iterator[Finding]:
    """Digits that are spelt out, as in the transcript of a call. They count only with a label."""
    for match in _SPOKEN_NUMBER.finditer(lowered):
        label = label_of_number(passage, *match.span())
        if label and label != kinds.THING:
            yield Finding(passage.text[match.start() : match.end()], label)
