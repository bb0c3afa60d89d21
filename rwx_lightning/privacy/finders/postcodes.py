"""Find postcodes. They identify nobody alone, but are replaced along with a person's other data."""

import re

from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.vocabulary import has_word

_MIN_LENGTH = 4
_MAX_LENGTH = 10
_POSTCODE_KEY = re.compile(r"zip|post(?:al)? ?code|plz")
_LABEL = r"""(?i:zip|postal|postcode)[ _]?(?i:code)?(?:["'*]{0,2}[:=]\*{0,2}| is)? ?["']?"""
# Each alternative captures the postcode in a group of its own.
_POSTCODE = re.compile(
    rf"{_LABEL}(\d{{4,6}}|\w{{2,4}} \d\w\w)\b"  # zip code is 80202
    r"|(?:, |[a-z] (?!ID|PO|NO))[A-Z]{2},? (\d{5})\b"  # Denver CO 80202, but not "order ID 80202"
    r"|\b([A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})\b"  # SY8 2PL
)


def find_postcodes(passage: Passage) -> list[str]:
    text = passage.text
    if len(text) > _MAX_LENGTH:
        return ["".join(groups) for groups in _POSTCODE.findall(text)]
    if len(text) >= _MIN_LENGTH and has_word(_POSTCODE_KEY, passage.key):
        return [text]
    return []
