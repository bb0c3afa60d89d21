"""Phone, card, bank and national id numbers. A checksum decides first, then a label, then the number's shape."""

import re
from collections.abc import Iterator

from stdnum import iban, luhn
from stdnum.br import cpf
from stdnum.cn import ric
from stdnum.es import dni, nie
from stdnum.fi import hetu
from stdnum.fr import nir
from stdnum.it import codicefiscale
from stdnum.kr import rrn

from rwx_lightning.privacy.passages import Passage
from rwx_lightning.privacy.phones import is_international, is_national
from rwx_lightning.privacy.vocabulary import NEXT_NOUN, as_words, label_of_key, last_label

_SEVERAL_DIGITS = re.compile(r"\d(?:\d{3}|(?:\D{0,3}\d){4})")
_NUMBER = re.compile(
    r"[+(\d](?<![\w-].)(?<!\d\..)(?!(?<=\+) )(?:(?<=\()\+\d)?(?:(?:[ ./-]|\) ?|\)-| ?\(| [/-] )?\d){4,30}"
    r"(?![\d@]|[a-wyzA-Z_]|[.:-]\d|,\d{3}\b(?![.,\d]))",
    re.ASCII,
)
_CODE = re.compile(
    r"\b(?:(?:[A-Z]{1,2}[ -]?|[A-Z]{3,6})\d[A-Z\d]{0,40}(?:[ -][A-Z\d]{1,9}){0,8}|\d[\d-]{5,17}[A-Z][A-Z\d]{0,4})\b",
    re.ASCII,
)
_IBAN_START = re.compile(r"(?<![a-z\d])[a-z]{2}\d\d(?:[ -]?[a-z\d]){11,30}", re.ASCII)
_DIGIT_WORDS = "(?:zero|oh|one|two|three|four|five|six|seven|eight|nine|double)"
_SPOKEN = re.compile(rf"\b{_DIGIT_WORDS}(?:[ ,-]{{1,2}}{_DIGIT_WORDS}){{6,20}}\b")
_NO_IDENTIFIER = re.compile(  # A date, a range, a decimal or an IP address.
    r"(19|20)\d\d[-/.]\d\d?[-/.]\d\d?( .*)?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d( .*)?|(19|20)\d\d ?- ?(19|20)\d\d"
    r"|\d+000 ?- ?\d+000|\+?\d+\.\d+|\d{1,3}(\.\d{1,3}){3}(/\d\d?)?"
)
_CARD = re.compile(
    r"\d(?:(?<![\w-].)|(?<=%B.))(?<!\d\..)"  # Not within a word or a decimal, unless on a magnetic stripe.
    r"(?:(?<=6)2\d\d(?: \d{4}){3} \d{3}|\d{3}(?:[\s.-]{1,3}\d{4}){3}|\d{3}[ -]\d{6}[ -]\d{4,5}|\d{13,18})(?![\w@])",
    re.ASCII,
)
_ISSUED = re.compile(r"(4\d|5[0-8]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}|62\d{17}")
_NATIONAL = re.compile(
    r"""\d{3}-\d\d-\d{4}                                     # United States
    | \d{3}\.\d{3}\.\d{3}-\d\d                               # Brazil
    | [12][ ]\d\d[ ]\d\d[ ]\d\d[ ]\d{3}[ ]\d{3}([ ]\d\d)?    # France
    | 756(\.\d{4}){2}\.\d\d                                  # Switzerland
    | \d\d[01]\d[0-3]\d-[1-4]\d{6}                           # South Korea
    | [1-8]\d{5}(19|20)\d\d[01]\d[0-3]\d{4}[\dX]             # China
    | [0-3]\d[01]\d{3}[A-]\d{3}[A-Y]                         # Finland
    | \d\d[01]\d[0-3]\d-\d{4}                               # Sweden
    | [XYZ\d]-?\d{7}-?[A-Z] | [STFG]\d{7}[A-Z]               # Spain, Singapore
    | [A-CEGHJ-PR-TW-Z]{2}([ ]?\d\d){3}[ ]?[A-D]             # United Kingdom
    | [A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]            # Italy
    | [A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d                     # Mexico
    | [A-Z]{3}P[A-Z]\d{4}[A-Z]                               # India
    | [A-Z\d]{10}[A-Z]{3}\d{7}[MF]\d{7}[A-Z\d]*              # A passport's machine-readable line
    """,
    re.VERBOSE,
)
_NATIONAL_CHECKSUMS = (codicefiscale, cpf, dni, hetu, nie, nir, ric, rrn)

_NEAR = 56  # Characters between a label and its number.
_END_OF_REACH = re.compile(r"(?<=[a-z]{4})[.!?]\s|。")  # A label does not reach past the end of its sentence.
_ATTACHED = re.compile(r"(?:[^\w,]|\b(?:number|num|no|nr|nummer|n|id|code|is|was|mit der)\b|[号番号是は번호])*")
_LABEL_AFTER = re.compile(r" (?:is (?:my|his|her) \w+(?: \w+)?|\(\w+\))")


def _label_of(passage: Passage, start: int, stop: int) -> str | None:
    text = passage.text
    before = _END_OF_REACH.split(text[max(0, start - _NEAR) : start])[-1]
    label = last_label(as_words(before)) if len(before) > 1 else None
    is_count = stop - start < 9 and text[start:stop].isdigit()
    if label and is_count and NEXT_NOUN.match(label[1]):
        return None
    # "Order 123" names a thing. "About my order, 123" says nothing of the number.
    if label and (label[0] != "thing" or _ATTACHED.fullmatch(label[1])):
        return label[0]
    if (after := _LABEL_AFTER.match(text, stop)) and (label := last_label(after[0].lower())):
        return label[0]
    return label_of_key(passage.key) if start < _NEAR // 2 else None


def _cards(passage: Passage) -> Iterator[tuple[str, str]]:
    for match in _CARD.finditer(passage.text):
        digits = re.sub(r"\D", "", match[0])
        around = passage.text[max(0, match.start() - _NEAR) : match.end() + _NEAR]
        is_published_for_tests = len(set(digits)) <= 3 and re.search("(?i)test|sandbox", around)
        if is_published_for_tests or len(set(digits)) == 1:
            continue
        if (_ISSUED.fullmatch(digits) and luhn.is_valid(digits)) or _label_of(passage, *match.span()) == "card":
            yield "card", match[0]


def _is_national_id(number: str, label: str | None) -> bool:
    if not _NATIONAL.fullmatch(number):
        return False
    return label != "thing" or any(country.is_valid(number) for country in _NATIONAL_CHECKSUMS)


def _kind_of_number(number: str, label: str | None) -> str | None:
    digits = re.sub(r"\D", "", number)
    if len(set(digits)) == 1 or digits in "01234567890123456":  # A placeholder.
        return None
    if _is_national_id(number, label):
        return "national id"
    if "+" in number or (number.startswith("00") and " " in number and label != "thing"):
        if is_international(number):
            return "phone"
        return "phone" if label == "phone" and is_national(number, digits, is_labelled=True) else None
    if label in ("bank", "national id") and len(digits) >= 6:
        return label
    if label != "thing" and is_national(number, digits, is_labelled=label == "phone"):
        return "phone"
    return None


def _plain_numbers(passage: Passage) -> Iterator[tuple[str, str]]:
    text = passage.text
    for match in _NUMBER.finditer(text):
        number = match[0] if ")" in match[0] else match[0].removeprefix("(").partition("(")[0].strip()
        if len(number) < 6 or _NO_IDENTIFIER.fullmatch(number):
            continue
        label = _label_of(passage, *match.span())
        if label == "phone" and len(number) < 8 and number != text:  # So short, it needs a field of its own.
            continue
        is_added_line = not label and number[1:].isdigit() and text.endswith("\n+", 0, match.start() + 1)  # Of a diff.
        if not is_added_line and (kind := _kind_of_number(number, label)):
            yield kind, number


def _readings(code: str) -> list[str]:
    """A pattern may have run on into the next words, so shorter readings are tried too."""
    parts = re.split(r"(?=[ -])", code)
    return ["".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _lettered_numbers(passage: Passage, lowered: str) -> Iterator[tuple[str, str]]:
    text = passage.text
    for match in _IBAN_START.finditer(lowered):
        readings = _readings(text[match.start() : match.end()])
        yield from (("bank", reading) for reading in readings if iban.is_valid(reading, check_country=False))
    for match in _CODE.finditer(text):
        if not _SEVERAL_DIGITS.search(match[0]):
            continue
        label = _label_of(passage, *match.span())
        if national := [reading for reading in _readings(match[0]) if _is_national_id(reading, label)]:
            yield "national id", national[0]
        elif label in ("national id", "bank") and sum(map(str.isdigit, match[0])) >= 5:
            yield label, match[0]


def find_numbers(passage: Passage, lowered: str) -> Iterator[tuple[str, str]]:
    if len(lowered) < 11 and lowered.isdigit() and label_of_key(passage.key) == "thing":
        return  # The commonest field of all, and too short for any checksum.
    if _SEVERAL_DIGITS.search(lowered):
        yield from _plain_numbers(passage)
        yield from _cards(passage)
        if not lowered.isdigit():
            yield from _lettered_numbers(passage, lowered)
    for match in _SPOKEN.finditer(lowered) if " " in lowered else ():
        if (label := _label_of(passage, *match.span())) and label != "thing":
            yield label, passage.text[match.start() : match.end()]
