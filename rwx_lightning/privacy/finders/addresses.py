"""Find where a text has a street address, whoever's it is.

"Mill Road" is a street by its own words. "41 Larkfield" is one only before a postcode, or after words such as "I live".
"""

import re
from functools import lru_cache

from rwx_lightning.privacy.finders import address_shapes as shapes
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.vocabulary import ADDRESS, DWELLS, HOME, any_of, has_word

Span = tuple[int, int]

_REACH = 60  # Characters between a house and the words that say it is one.
_MAX_ADDRESS_LENGTH = 200
_STREET_NAME_LENGTHS = range(6, 60)

# What may stand between "I live" and the house: a few words, of which the last is a preposition, or a sign.
_LEAD_IN = re.compile(r"[^\d.!?]{0,36}(?:\b(?:\w\w?|der|via) |[-,:;=>\n'\"] ?)| ")
_SHORT_LEAD_IN = re.compile(r"(?: is| ist| es| est| é| è)?\W{1,4}")  # " is " or ": "
_DIGIT = re.compile(r"\d")
_LINE = re.compile(r"[^,\s][^,\n]*")
_LINE_WITH_HOUSE_NUMBER = re.compile(
    r"(?<![\d.])\d[^.]{0,4} [^\W\d]{2}"  # A number before a word,
    r"|^\D*[^\W\d]{2}\.?,? \d"  # or after one,
    r"|[一-힣]\d"  # or after an East Asian character.
)
_HOUSE_NUMBER_KEY = any_of("house, hausn*, huisn*, building, street n*, no, nr, number, n[uú]mero, civico")


def find_addresses(passage: Passage) -> list[Span]:
    """The place of each address's line with the house number. The town is no part of it."""
    text = passage.text
    if not _DIGIT.search(text):
        if _is_street_without_number(passage):
            return [(0, len(text))]
        return []
    if " " not in text and text.isascii():
        return []
    return _numbered_streets(passage)


def _is_street_without_number(passage: Passage) -> bool:
    """Whether the passage is a street whose house number is in the field beside it."""
    if len(passage.text) not in _STREET_NAME_LENGTHS or not has_word(_HOUSE_NUMBER_KEY, passage.record):
        return False
    is_street_key = passage.key.startswith(("street", "stra"))
    return is_street_key or bool(shapes.STREET_THEN_NUMBER.fullmatch(f"{passage.text} 1"))


@lru_cache(maxsize=1024)  # Pseudonymizing asks again for the passages that were just scanned.
def _numbered_streets(passage: Passage) -> list[Span]:
    text = passage.text
    streets = [*shapes.NUMBER_THEN_STREET.finditer(text), *shapes.STREET_THEN_NUMBER.finditer(text)]
    if not text.isascii():
        streets += shapes.EAST_ASIAN_STREET.finditer(text)

    houses = [*shapes.NUMBER_THEN_WORDS.finditer(text), *shapes.WORDS_THEN_NUMBER.finditer(text)]
    guesses = [house for house in houses if _is_vouched_for(house, passage)]
    if len(text) <= _MAX_ADDRESS_LENGTH and has_word(ADDRESS, passage.key):
        for line in _LINE.finditer(text):
            if _LINE_WITH_HOUSE_NUMBER.search(line[0]):
                guesses.append(line)
                break

    # A street's own words tell best where it ends, so they replace a guess that starts at the same place.
    by_start = {match.start(): match.span() for match in (*guesses, *streets)}
    return list(by_start.values())


def _is_vouched_for(house: re.Match[str], passage: Passage) -> bool:
    """Whether the text around a house says that it is one.

    The commoner a shape is in other text, the more it needs: think of "home at 6 tonight" and "we moved to Python 3".
    """
    written_before = passage.text[max(0, house.start() - _REACH) : house.start()]
    before = f"{passage.key}: {written_before}".lower().replace("_", " ")
    if shapes.POSTAL_LINE.match(passage.text, house.end()) or _ends_with(before, ADDRESS, _SHORT_LEAD_IN):
        return True
    if house.re is shapes.WORDS_THEN_NUMBER:
        return _ends_with(before, DWELLS, _LEAD_IN)
    names = house["names"]
    if not names:
        return False
    # As in "send it to 7 Kestrel Rise, Ludlow".
    if " " in names and before.endswith((" at ", " to ", "\n")) and shapes.TOWN.match(passage.text, house.end()):
        return True
    return _ends_with(before, HOME, _LEAD_IN) or _ends_with(before, ADDRESS, _LEAD_IN)


def _ends_with(text: str, words: re.Pattern[str], lead_in: re.Pattern[str]) -> bool:
    """Whether the text ends with one of the words, and then a lead-in."""
    return any(lead_in.fullmatch(text, word.end()) for word in words.finditer(text))
