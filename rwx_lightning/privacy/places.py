"""Where a text has a street address, whoever's it is.

"Mill Road" is a street by its own words. "41 Larkfield" is one only before a postcode, or after words such as "I live".
"""

# ruff: noqa: RUF001

import calendar
import re
from functools import lru_cache

from rwx_lightning.privacy.passages import Passage
from rwx_lightning.privacy.vocabulary import ADDRESS, DWELLS, HOME, any_of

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
_CAPITAL = "[A-ZÀ-ÞĀ-ſА-Я]"
_NUMBER = r"\d(?<![\w.,$#-]\d)(?<!\d:\d)\d{0,4}[A-Za-z]?(?:[/-]\d{1,4})?"  # Not the end of an amount or a time.
_NUMBER_THEN_STREET = re.compile(
    rf"""{_NUMBER},?[ ](?:
        (?![MGT]B[ ])(?:(?:[A-Z][\w'.-]{{0,20}}|\d{{1,3}}(?i:st|nd|rd|th))[ ]){{1,4}}(?i:{_STREET_ENDING})\b
        | (?:(?!(?:is|the|on|in|of|to|and|per|minutes?|miles?|km)[ ])[a-z]{{1,20}}[ ]){{1,2}}
            (?:street|st|avenue|ave|road|rd|lane|ln|blvd|(?:drive|court|close|terrace|crescent|grove)(?=,|[ ]in))\b
        | (?:bis[ ])?(?i:rue|avenue|boulevard|allée|chemin|impasse|quai|place[ ]d|đường|ngõ|شارع)[^\n,."]{{3,30}}
    )""",
    re.VERBOSE,
)
_STREET_THEN_NUMBER = re.compile(
    r"(?=[A-ZÀ-ÞА-Яuупвд])\b"
    rf"(?:(?:{_STREET_BEGINNING}) ?(?:[dl][a-z]{{1,4}} ){{0,2}}{_CAPITAL}(?:[^\W\d]|[ .'-]){{2,30}},? "
    r"(?:д\. ?|дом |n[.ºo°]{1,2} ?|#)?\d{1,4}(?:, кв\.? ?\d{1,4})?"
    rf"|[A-ZÀ-Þ][\w-]{{2,30}}(?:{_STREET_SUFFIX}) (?:No[:.] ?)?\d{{1,4}}"
    r"|(?:P\.? ?O\.? Box|Postfach) \d{1,6}|(?:Calle|Carrera) \d{1,3}\w? ?# ?\d{1,3}-\d{1,3}"
    r"|(?:House|Plot|дом|д\.) ?\d{1,4}\w?, (?:Road|Street|Sector|Block|кв\w{0,6}\.?) ?\d{1,4})[A-Za-z]?\b"
)
_EAST_ASIAN = re.compile(
    r"[都道府県省市区區][^\s,。]{1,20}?(?:\d{1,3}丁目[\d番号-]{0,12}|[路街道巷弄][^\s,。]{0,4}?\d{1,5}[号號]|\d{1,3}-\d{1,3}-\d{1,4})"
    r"|(?<=[시구군] )[가-힣\d]{1,10}[로길동] ?\d{1,4}(?:-\d{1,4})?"
)

UNIT = re.compile(r"(?:suite|ste|apt|apartment|flat|unit|floor|room|кв)\.? #?\d\w{0,4}", re.IGNORECASE)
_MONTHS = "|".join(calendar.month_abbr[1:])
_NAME = rf"(?!(?:{_MONTHS})\w{{0,6}}(?:[,.]| \d)){_CAPITAL}[^\W\d]['\w-]{{0,20}}"
_NAMES = rf"{_NAME}(?: (?:(?:[a-z]{{2,3}}|d[a-z]{{3,4}}) )?{_NAME}){{0,3}}"
_END_OF_LINE = rf"(?=[,;\\\n\"'<&]|\.(?!\w)|$| (?:in|a|i|en|à) {_CAPITAL}| (?i:{UNIT.pattern}))"
_NUMBER_THEN_WORDS = re.compile(
    rf"(?:{_NUMBER}|\d(?<=\b[A-Z]-\d)\d{{1,3}})"
    rf"(?:,? (?P<names>{_NAMES})| [a-z]{{3,20}}(?: [a-z]{{3,20}}| {_NAMES})?){_END_OF_LINE}"
)
_WORDS_THEN_NUMBER = re.compile(rf"(?={_CAPITAL})\b{_NAMES} (?!19\d\d|20\d\d){_NUMBER}(?: [A-Z] \d\d?)?{_END_OF_LINE}")
_POSTCODE_THEN_TOWN = rf"(?:(?!19\d\d |20\d\d )\d{{4,5}}(?: ?[A-Z]{{2}})?|\d\d-\d{{3}}|\d{{3}} \d\d) {_CAPITAL}[a-zß-ɏ]"
_TOWN_THEN_POSTCODE = rf"(?:{_NAME},? ){{1,3}}(?:[A-Z]{{2,3}},? \d{{4,5}}|[A-Z]{{1,2}}\d[A-Z\d]? \d[A-Z][A-Z\d]\d?)\b"
_POSTAL_LINE = re.compile(rf",? (?i:apt|кв)\b|(?:, |\n)(?:{_POSTCODE_THEN_TOWN}|{_TOWN_THEN_POSTCODE})")
# What may stand between "I live" and the house: a few words, of which the last is a preposition, or a sign.
_LEAD_IN = re.compile(r"[^\d.!?]{0,36}(?:\b(?:\w\w?|der|via) |[-,:;=>\n'\"] ?)| ")
_SHORT_LEAD_IN = re.compile(r"(?: is| ist| es| est| é| è)?\W{1,4}")
_TOWN = re.compile(rf"(?:, |\n){_NAME}")
_NEAR = 60  # Characters.

_DIGIT = re.compile(r"\d")
_STREET_LINE = re.compile(r"(?<![\d.])\d[^.]{0,4} [^\W\d]{2}|^\D*[^\W\d]{2}\.?,? \d|[一-힣]\d")
_HOUSE_NUMBER_KEY = any_of("house, hausn*, huisn*, building, street n*, no, nr, number, n[uú]mero, civico")
_POSTCODE_KEY = re.compile(r"zip|post(?:al)? ?code|plz")
_POSTCODE = re.compile(
    r"""(?i:zip|postal|postcode)[ _]?(?i:code)?(?:["'*]{0,2}[:=]\*{0,2}| is)? ?["']?(\d{4,6}|\w{2,4} \d\w\w)\b"""
    r"|(?:, |[a-z] (?!ID|PO|NO))[A-Z]{2},? (\d{5})\b|\b([A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})\b"
)

Span = tuple[int, int]


@lru_cache(maxsize=4096)
def _has_word(words: re.Pattern[str], keys: str) -> bool:
    return bool(words.search(keys))


def _is_street_without_number(passage: Passage) -> bool:
    """Its house number is in the field beside it."""
    if not 5 < len(passage.text) < _NEAR or not _has_word(_HOUSE_NUMBER_KEY, passage.record):
        return False
    is_street_key = passage.key.startswith(("street", "stra"))
    return is_street_key or bool(_STREET_THEN_NUMBER.fullmatch(f"{passage.text} 1"))


def _follows(words: re.Pattern[str], lead_in: re.Pattern[str], before: str) -> bool:
    return any(lead_in.fullmatch(before, cue.end()) for cue in words.finditer(before))


def _is_vouched_for(house: re.Match[str], passage: Passage) -> bool:
    """The commoner a shape is in other text, the more it needs: "home at 6 tonight", "we moved to Python 3"."""
    written = passage.text[max(0, house.start() - _NEAR) : house.start()]
    before = f"{passage.key}: {written}".lower().replace("_", " ")
    if _POSTAL_LINE.match(passage.text, house.end()) or _follows(ADDRESS, _SHORT_LEAD_IN, before):
        return True
    if house.re is _WORDS_THEN_NUMBER:
        return _follows(DWELLS, _LEAD_IN, before)
    if not house["names"]:
        return False
    if " " in house["names"] and before.endswith((" at ", " to ", "\n")) and _TOWN.match(passage.text, house.end()):
        return True
    return _follows(HOME, _LEAD_IN, before) or _follows(ADDRESS, _LEAD_IN, before)


@lru_cache(maxsize=1024)  # Stand-ins ask again.
def _numbered_streets(passage: Passage) -> list[Span]:
    text = passage.text
    streets = [*_NUMBER_THEN_STREET.finditer(text), *_STREET_THEN_NUMBER.finditer(text)]
    if not text.isascii():
        streets += _EAST_ASIAN.finditer(text)
    houses = [*_NUMBER_THEN_WORDS.finditer(text), *_WORDS_THEN_NUMBER.finditer(text)]
    guesses = [house for house in houses if _is_vouched_for(house, passage)]
    if len(text) <= 200 and _has_word(ADDRESS, passage.key):
        guesses += [line for line in re.finditer(r"[^,\s][^,\n]*", text) if _STREET_LINE.search(line[0])][:1]
    # A street's own words tell best where it ends, so they replace a guess that starts there.
    return list({match.start(): match.span() for match in (*guesses, *streets)}.values())


def find_addresses(passage: Passage) -> list[Span]:
    """Each is the line with the house number. The town stays."""
    text = passage.text
    if not _DIGIT.search(text):
        return [(0, len(text))] if _is_street_without_number(passage) else []
    return _numbered_streets(passage) if " " in text or not text.isascii() else []


def find_postcodes(passage: Passage) -> list[str]:
    """They identify nobody alone, but go with an address."""
    text = passage.text
    if 4 <= len(text) <= 10 and _has_word(_POSTCODE_KEY, passage.key):
        return [text]
    return [match[match.lastindex or 0] for match in _POSTCODE.finditer(text)] if len(text) > 10 else []
