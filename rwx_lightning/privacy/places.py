"""Where a text has a street address, whoever's it is."""

# ruff: noqa: RUF001

import re
from collections.abc import Iterator
from functools import lru_cache

from rwx_lightning.privacy.passages import Passage
from rwx_lightning.privacy.vocabulary import ADDRESS

_STREET_ENDING = (
    "street|st|avenue|ave|road|rd|boulevard|blvd|lane|ln|drive|dr|court|ct|way|place|pl|terrace|close|crescent|circle|cir"
    "|parkway|pkwy|highway|hwy|trail|square|gardens|grove|row|mews|loop|parade|park|cross|layout|walk|hill|nagar|marg"
)
_STREET_BEGINNING = (
    r"Calle|C/|Avenida|Av\.|Avda\.|Carrer|Carrera|Paseo|Plaza|Rua|Travessa|Via|Viale|Piazza|Corso|ul\.|Jl\.|Jalan"
    r"|[Уу]л\.|[Уу]лица|[Пп]роспект|пр-т|пер\.|вул\."
)
_STREET_SUFFIX = (
    r"[ -]?[Ss]tra(?:ß|ss)e|str\.|weg|gasse|allee|platz|damm|ufer|straat|laan|gracht|gatan|vägen|vej|veien|gata|gade"
    r"|katu| Caddesi| Cad\.| Sokak| Sok\.| utca"
)
_POSTCODE_THEN_TOWN = r"(?:\d{4,5}(?: ?[A-Z]{2})?|\d\d-\d{3}) [A-ZÀ-Þ][a-zß-ɏ]"
_TOWN_THEN_POSTCODE = (
    r"(?:[A-Z][A-Za-z]{1,20},? ){1,3}(?:[A-Z]{2,3},? \d{4,5}|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z][A-Z\d]\d?)\b"
)
_NUMBER_FIRST = re.compile(
    rf"""\d(?<![\w.,:$#-]\d)\d{{0,4}}[A-Za-z]?(?:[/-]\d{{1,4}})?,?[ ](?:
        (?:(?:[A-Z][\w'.-]{{0,20}}|\d{{1,3}}(?i:st|nd|rd|th))[ ]){{1,4}}(?i:{_STREET_ENDING})\b
        | (?:(?!(?:is|the|on|in|of|to|and|per|minutes?|miles?|km)[ ])[a-z]{{1,20}}[ ]){{1,2}}
            (?:street|st|avenue|ave|road|rd|lane|ln|blvd|(?:drive|court|close|terrace|crescent|grove)(?=,|[ ]in))\b
        | (?:bis[ ])?(?i:rue|avenue|boulevard|allée|chemin|impasse|quai|đường)[ ][^\n,."]{{3,30}}
        | [A-Z][A-Za-z' ]{{3,30}}(?=(?:,[ ]|\n)(?-x:{_TOWN_THEN_POSTCODE}))
    )""",
    re.VERBOSE,
)
_NUMBER_LAST = re.compile(
    r"(?=[A-ZÀ-ÞА-Яuупвд])\b"
    rf"(?:(?:{_STREET_BEGINNING}) ?(?:[dl][a-z]{{1,4}} ){{0,2}}[A-ZÀ-ÞĀ-ſА-Я](?:[^\W\d]|[ .'-]){{2,30}},? "
    rf"(?:д\. ?|дом |n[.ºo°]{{1,2}} ?|#)?\d{{1,4}}(?:, кв\.? ?\d{{1,4}})?"
    rf"|[A-ZÀ-Þ][\w-]{{2,30}}(?:{_STREET_SUFFIX}) (?:No[:.] ?)?\d{{1,4}}"
    rf"|(?:[^\W\d]{{2,20}}[ .]{{1,2}}){{1,3}}\d{{1,4}}(?=[a-zA-Z]?(?:, |\n){_POSTCODE_THEN_TOWN})"
    r"|(?:P\.? ?O\.? Box|Postfach) \d{1,6}|(?:Calle|Carrera) \d{1,3}\w? ?# ?\d{1,3}-\d{1,3}"
    r"|(?:House|Plot|дом|д\.) ?\d{1,4}\w?, "
    r"(?:Road|Street|Sector|Block|кв\w{0,6}\.?|корп\w{0,2}\.?) ?\d{1,4})[A-Za-z]?\b"
)
_EAST_ASIAN = re.compile(
    r"[都道府県省市区][^\s,。]{1,20}?(?:\d{1,3}丁目[\d番号-]{0,12}|[路街道巷弄][^\s,。]{0,4}?\d{1,5}[号號]|\d{1,3}-\d{1,3}-\d{1,4})"
    r"|(?<=[시구군] )[가-힣\d]{1,10}[로길동] ?\d{1,4}(?:-\d{1,4})?"
)
_TOLD = re.compile(  # No ending marks these as streets, but the words before them do.
    r"(?:liv(?:e|es|ing) at|(?:home|my|new|shipping|delivery) address(?: is|:)|wohne (?:in der|im|am)) "
    r"(\d{1,5}[a-z]?,? [^\W\d]{3,20}(?: [^\W\d]{3,20}(?=[,.\n]))?)"
    r"|(?:flat|apt\.?|apartment) #?\d\w{0,4}, ([^\n\",]{5,40})(?=,)"
)
_ASSIGNED = re.compile(r"""(?:addr|street)\w{0,12}["']?(?:[:=] ?["']|>|: (?=\d{1,5} ))([^"'\n<]{6,120})""")
_DIGIT = re.compile(r"\d")
_HOUSE = re.compile(r"\d.{0,4} [^\W\d]{2}|[^\W\d]{2}\.?,? \d|[一-힣]\d")
_HOUSE_NUMBER_KEY = re.compile(r"house|street n|hausn|building n")
UNIT = re.compile(r"(?:suite|ste|apt|apartment|flat|unit|floor|room)\.? #?\d\w{0,4}", re.IGNORECASE)
_POSTCODE_KEY = re.compile(r"zip|post(?:al)? ?code|plz")
_POSTCODE = re.compile(
    r"""(?i:zip|postal|postcode)[ _]?(?i:code)?(?:["'*]{0,2}[:=]\*{0,2}| is)? ?["']?(\d{4,6}|\w{2,4} \d\w\w)\b"""
    r"|(?:, |[a-z] (?!ID|PO|NO))[A-Z]{2},? (\d{5})\b|\b([A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})\b"
)


@lru_cache(maxsize=4096)
def _is_address_key(key: str) -> bool:
    return bool(ADDRESS.search(key))


def _street_line(field: str, start: int) -> Iterator[tuple[int, int]]:
    """The part of an address that holds the house number. The town stays."""
    for line in re.finditer(r"[^,\s][^,\n]*", field):
        if _HOUSE.search(line[0]):
            yield start + line.start(), start + line.end()
            return


def find_addresses(passage: Passage, lowered: str) -> list[tuple[int, int]]:
    text = passage.text
    is_field = len(text) <= 200 and _is_address_key(passage.key)
    if is_field and "street" in passage.key and _HOUSE_NUMBER_KEY.search(passage.record) and len(text) > 5:
        return [(0, len(text))]
    if (" " not in text and text.isascii()) or not _DIGIT.search(text):
        return []
    spans = [match.span() for pattern in (_NUMBER_FIRST, _NUMBER_LAST) for match in pattern.finditer(text)]
    if not text.isascii():
        spans += [match.span() for match in _EAST_ASIAN.finditer(text)]
    guesses = [match.span(match.lastindex or 0) for match in _TOLD.finditer(lowered)]
    for assigned in _ASSIGNED.finditer(lowered):
        guesses += _street_line(assigned[1], assigned.start(1))
    if is_field:
        guesses += _street_line(text, 0)
    # A street's own shape tells best where it ends.
    starts = {start for start, _ in spans}
    return spans + [guess for guess in guesses if guess[0] not in starts]


def find_postcodes(passage: Passage) -> list[str]:
    """They identify nobody alone, but go with an address."""
    text = passage.text
    if 4 <= len(text) <= 10 and _POSTCODE_KEY.search(passage.key):
        return [text] if _DIGIT.search(text) else []
    return [match[match.lastindex or 0] for match in _POSTCODE.finditer(text)] if len(text) > 10 else []
