"""Find the numbers of payment cards, by their checksum or by their label."""

import re
from collections.abc import Iterator

from stdnum import luhn

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.finders.labels import LABEL_REACH, label_of_number
from rwx_lightning.privacy.kinds import Finding
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.reading.spelling import digits_of

_CARD = re.compile(
    r"\d"  # The first digit comes before the checks on it, so that the search can skip to digits.
    r"(?:(?<![\w-].)|(?<=%B.))"  # It is not within a word, unless on a magnetic stripe,
    r"(?<!\d\..)"  # nor after a decimal point.
    r"(?:(?<=6)2\d\d(?: \d{4}){3} \d{3}"  # The groups are of 4-4-4-4-3 digits,
    r"|\d{3}(?:[\s.-]{1,3}\d{4}){3}"  # or 4-4-4-4,
    r"|\d{3}[ -]\d{6}[ -]\d{4,5}"  # or 4-6-5,
    r"|\d{13,18})"  # or there are none.
    r"(?![\w@])",
    re.ASCII,
)
_ISSUED = re.compile(
    r"(4\d|5[0-8]|2[2-7]|35|6[0245])\d{14}"  # Visa, Mastercard, JCB, Discover and others
    r"|3[47]\d{13}"  # American Express
    r"|3[068]\d{12}"  # Diners Club
    r"|62\d{17}"  # UnionPay
)
_TESTING = re.compile("(?i)test|sandbox")
_MAX_DISTINCT_IN_TEST_CARD = 3  # The numbers that are published for tests repeat a few digits: 4242 4242 4242 4242.


def find_cards(passage: Passage) -> Iterator[Finding]:
    for match in _CARD.finditer(passage.text):
        digits = digits_of(match[0])
        distinct_digits = len(set(digits))
        if distinct_digits == 1:
            continue
        around = passage.text[max(0, match.start() - LABEL_REACH) : match.end() + LABEL_REACH]
        if distinct_digits <= _MAX_DISTINCT_IN_TEST_CARD and _TESTING.search(around):
            continue
        is_valid = _ISSUED.fullmatch(digits) and luhn.is_valid(digits)
        if is_valid or label_of_number(passage, *match.span()) == kinds.CARD:
            yield Finding(match[0], kinds.CARD)
