"""The ways in which the line of an address with the house number is written."""

# ruff: noqa: RUF001

import calendar
import re

_CAPITAL = "[A-ZÀ-ÞĀ-ſА-Я]"
_HOUSE_NUMBER = (
    r"\d(?<![\w.,$#-]\d)(?<!\d:\d)"  # The first digit does not continue a word, an amount or a time.
    r"\d{0,4}[A-Za-z]?(?:[/-]\d{1,4})?"  # 41, 41b, 41/2
)
UNIT = re.compile(r"(?:suite|ste|apt|apartment|flat|unit|floor|room|кв)\.? #?\d\w{0,4}", re.IGNORECASE)  # Apt 4B


# Streets, which are known by a word of their own, such as "Road".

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

_ENGLISH_STREET = (  # Mill Road, West 42nd St
    r"(?![MGT]B )"  # "500 GB Hard Drive" is no address.
    r"(?:(?:[A-Z][\w'.-]{0,20}|\d{1,3}(?i:st|nd|rd|th)) ){1,4}"
    rf"(?i:{_STREET_ENDING})\b"
)
_LOWER_CASE_STREET = (  # mill road
    r"(?:(?!(?:is|the|on|in|of|to|and|per|minutes?|miles?|km) )[a-z]{1,20} ){1,2}"  # Nor is "5 minutes drive".
    r"(?:street|st|avenue|ave|road|rd|lane|ln|blvd|(?:drive|court|close|terrace|crescent|grove)(?=,| in))\b"
)
_STREET_WORD_FIRST = (  # bis rue des Lilas
    r"(?:bis )?(?i:rue|avenue|boulevard|allée|chemin|impasse|quai|place d|đường|ngõ|شارع)"
    r'[^\n,."]{3,30}'
)
NUMBER_THEN_STREET = re.compile(rf"{_HOUSE_NUMBER},? (?:{_ENGLISH_STREET}|{_LOWER_CASE_STREET}|{_STREET_WORD_FIRST})")

_WITH_BEGINNING = (
    rf"(?:{_STREET_BEGINNING}) ?(?:[dl][a-z]{{1,4}} ){{0,2}}"  # Calle de las
    rf"{_CAPITAL}(?:[^\W\d]|[ .'-]){{2,30}},? "  # Huertas,
    r"(?:д\. ?|дом |n[.ºo°]{1,2} ?|#)?\d{1,4}(?:, кв\.? ?\d{1,4})?"  # nº 18
)
STREET_THEN_NUMBER = re.compile(
    r"(?=[A-ZÀ-ÞА-Яuупвд])\b"  # Only these letters can start a match, and testing for them first is quicker.
    rf"(?:{_WITH_BEGINNING}"
    rf"|[A-ZÀ-Þ][\w-]{{2,30}}(?:{_STREET_SUFFIX}) (?:No[:.] ?)?\d{{1,4}}"  # Lindenstraße 4
    r"|(?:P\.? ?O\.? Box|Postfach) \d{1,6}"  # PO Box 112
    r"|(?:Calle|Carrera) \d{1,3}\w? ?# ?\d{1,3}-\d{1,3}"  # Calle 45 # 12-30
    r"|(?:House|Plot|дом|д\.) ?\d{1,4}\w?, (?:Road|Street|Sector|Block|кв\w{0,6}\.?) ?\d{1,4}"  # House 12, Road 5
    r")[A-Za-z]?\b"
)
EAST_ASIAN_STREET = re.compile(
    r"[都道府県省市区區][^\s,。]{1,20}?"  # After the sign for a province, a city or a ward:
    r"(?:\d{1,3}丁目[\d番号-]{0,12}"  # 2丁目8番1号
    r"|[路街道巷弄][^\s,。]{0,4}?\d{1,5}[号號]"  # 路88号
    r"|\d{1,3}-\d{1,3}-\d{1,4})"  # 2-8-1
    r"|(?<=[시구군] )[가-힣\d]{1,10}[로길동] ?\d{1,4}(?:-\d{1,4})?"  # In Korean: 은행나무로 12
)


# Houses, which are only a number and some words. Much else has this shape, so they need more evidence.

_MONTHS = "|".join(calendar.month_abbr[1:])
_NAME = (
    rf"(?!(?:{_MONTHS})\w{{0,6}}(?:[,.]| \d))"  # "12 March 2024" is a date.
    rf"{_CAPITAL}[^\W\d]['\w-]{{0,20}}"  # Larkfield
)
_NAMES = rf"{_NAME}(?: (?:(?:[a-z]{{2,3}}|d[a-z]{{3,4}}) )?{_NAME}){{0,3}}"  # Up to four: Campo dei Fiori
_END_OF_LINE = (
    r"(?=[,;\\\n\"'<&]|\.(?!\w)|$"  # Punctuation follows,
    rf"| (?:in|a|i|en|à) {_CAPITAL}"  # or " in Leeds",
    rf"| (?i:{UNIT.pattern}))"  # or " Apt 4B".
)
NUMBER_THEN_WORDS = re.compile(
    rf"(?:{_HOUSE_NUMBER}|\d(?<=\b[A-Z]-\d)\d{{1,3}})"  # 41, or the 204 of B-204
    rf"(?:,? (?P<names>{_NAMES})"  # Larkfield
    rf"| [a-z]{{3,20}}(?: [a-z]{{3,20}}| {_NAMES})?)"  # kestrel rise
    rf"{_END_OF_LINE}"
)
WORDS_THEN_NUMBER = re.compile(
    rf"(?={_CAPITAL})\b{_NAMES} "  # Am Anger
    rf"(?!19\d\d|20\d\d){_HOUSE_NUMBER}(?: [A-Z] \d\d?)?"  # 4, or 4 B 12, but no year
    rf"{_END_OF_LINE}"
)


# What may follow a house.

_POSTCODE_THEN_TOWN = (
    r"(?:(?!19\d\d |20\d\d )\d{4,5}(?: ?[A-Z]{2})?|\d\d-\d{3}|\d{3} \d\d)"  # 83022, 1012 AB, 00-950, 114 55
    rf" {_CAPITAL}[a-zß-ɏ]"
)
_TOWN_THEN_POSTCODE = (
    rf"(?:{_NAME},? ){{1,3}}"
    r"(?:[A-Z]{2,3},? \d{4,5}|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z][A-Z\d]\d?)\b"  # CO 80202, SY8 2PL
)
POSTAL_LINE = re.compile(rf",? (?i:apt|кв)\b|(?:, |\n)(?:{_POSTCODE_THEN_TOWN}|{_TOWN_THEN_POSTCODE})")
TOWN = re.compile(rf"(?:, |\n){_NAME}")
