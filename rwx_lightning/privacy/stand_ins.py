"""Replace a session's personal data by stand-ins, the same one wherever a value recurs.

A stand-in is drawn from the session's place and the value's turn, never from the value, so it gives nothing away.
"""

import json
import random
import re
import string
from collections.abc import Iterable, Iterator
from itertools import pairwise
from urllib.parse import quote

from pydantic import ValidationError

from rwx_lightning.privacy.dates import DATE, another_date, date_key
from rwx_lightning.privacy.names import find_names
from rwx_lightning.privacy.passages import Passage, passages
from rwx_lightning.privacy.places import UNIT, find_addresses, find_postcodes
from rwx_lightning.privacy.replacing import DIGIT_RUN, Replacement, Replacer, replaced
from rwx_lightning.privacy.scan import FULL_NAME, HEALTH_OF_PERSON, Findings, scan_passage, split_off_prompt
from rwx_lightning.privacy.spelling import readable
from rwx_lightning.sessions.schema import Json, Session

_SYLLABLES = [consonant + vowel for consonant in "bdfklmnprstv" for vowel in "aeiou"]
_NUMBERS = ("phone", "card", "bank", "national id")
_NAMES = ("name", FULL_NAME)
_PHONE_DIGITS = 9  # The last ones, which are the same with a country code, a leading 0 or neither.
_LETTERS = re.compile(r"[^\W\d_]+")
_DIGIT = re.compile(r"\d")
_STREET = re.compile(r"(\d+\w?),? (?:[NSEW]\.? |North |South |East |West )?(\w{3,})")
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_LETTER_ESCAPE = re.compile(r"\\\\{1,7}u([\da-fA-F]{4})")  # In JSON that is itself inside a string.


def _word(draw: random.Random) -> str:
    return "".join(draw.choices(_SYLLABLES, k=3)).capitalize()


def _another_character(character: str, draw: random.Random) -> str:
    if character.isdigit():
        return draw.choice("123456789")  # With no leading zero, a JSON number stays one.
    if character.isalpha():
        return draw.choice(string.ascii_uppercase if character.isupper() else string.ascii_lowercase)
    return character


def _stand_in(value: str, kind: str, draw: random.Random) -> str:
    if kind == "e-mail address":
        return f"{_word(draw)}.{_word(draw)}@example.com".lower()
    if kind == "name":
        return _word(draw)
    if kind == "address" and UNIT.fullmatch(value):
        return re.sub(r"\d+", str(draw.randint(1000, 9999)), value)
    if kind == "address":
        return f"{draw.randint(1, 999)} {_word(draw)} Street"
    if kind == "birth date":
        return another_date(value, draw.random())
    # The same shape, so that a schema's pattern still holds.
    return "".join(_another_character(character, draw) for character in value)


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _core(value: str, kind: str) -> str:
    """What two spellings of a value have in common."""
    if kind == "birth date":
        return date_key(value)
    if kind == "address" and (street := _STREET.match(value)):
        return " ".join(street.groups()).lower()
    if kind == "phone" and DIGIT_RUN.search(value):
        return _digits(value)[-_PHONE_DIGITS:]
    return re.sub(r"\W", "", value).lower() if kind in _NUMBERS else value.lower()


def _other_spellings(passage: Passage, kinds: set[str]) -> Iterator[tuple[str, str]]:
    """Every address and date, with the kind that it would be if it were a person's."""
    if "address" in kinds:
        yield from ((passage.text[start:stop], "address") for start, stop in find_addresses(passage))
    if "birth date" in kinds:
        yield from ((date, "birth date") for date in DATE.findall(passage.text))


def _values_to_replace(found: Findings, texts: list[Passage]) -> Findings:
    """What was found, under each of its spellings, and the names and postcodes that go with it."""
    names = [value for value, kind in found.items() if kind in _NAMES]
    values = {value: kind for value, kind in found.items() if kind not in _NAMES}
    cores, kinds = {_core(value, kind) for value, kind in values.items()}, set(values.values())
    for passage in texts:
        names += find_names(passage)
        if _DIGIT.search(passage.text):
            spellings = _other_spellings(passage, kinds)
            values.update((value, kind) for value, kind in spellings if _core(value, kind) in cores)
            values.update(dict.fromkeys(find_postcodes(passage), "postcode"))
    # Particles such as "van" stay.
    words = [word for name in names for word in name.split() if not word.islower() or name.islower()]
    return values | {word: "name" for word in words if len(word.rstrip(".")) > 1}


def _in_json(text: str) -> str:
    return _ENCODER.encode(text)[1:-1]


def _encodings(text: str) -> tuple[str, ...]:
    """As it is, in a session's JSON, in JSON inside that, and in a URL."""
    escaped = _in_json(text)
    return text, escaped, _in_json(escaped), quote(text, safe="", errors="replace")


def _email_after_names(address: str, names: dict[str, str]) -> str | None:
    """An agent may read a name or a user name off `mia_li_3668@...`, so its stand-in must show the same."""
    mailbox = address.partition("@")[0].lower()
    if not all(word in names for word in _LETTERS.findall(mailbox)) or not _LETTERS.search(mailbox):
        return None
    return _LETTERS.sub(lambda word: names[word[0]].lower(), mailbox) + "@example.com"


def _drawn(values: Findings, in_prompt: Findings, seed: str) -> list[Replacement]:
    # A prompt that sessions share stays shared, and two spellings of a value stay one value.
    shared, private = random.Random(0), random.Random(seed)
    seeds: dict[str, float] = {}
    drawn = []
    for value, kind in values.items():
        core = _core(value, kind)
        if core not in seeds:
            seeds[core] = (shared if value in in_prompt else private).random()
        spelling = core if kind in _NUMBERS and core.isdigit() and DIGIT_RUN.fullmatch(core) else value
        drawn.append(Replacement(spelling, kind, _stand_in(spelling, kind, random.Random(seeds[core])), core))
    return drawn


def _with_user_names(drawn: list[Replacement]) -> Iterator[Replacement]:
    """Names recur run together, as in `miali88`, and in e-mail addresses."""
    names = {entry.core: entry.stand_in for entry in drawn if entry.kind == "name"}
    joined = {first + last: names[first] + names[last] for first, last in pairwise(names)}
    for name, stand_in in joined.items():
        yield Replacement(name.capitalize(), "name", stand_in, name)
    names |= joined
    for entry in drawn:
        address = _email_after_names(entry.value, names) if entry.kind == "e-mail address" else None
        yield entry._replace(stand_in=address or entry.stand_in)


def _replacer(drawn: Iterable[Replacement]) -> Replacer:
    literals: list[Replacement] = []
    numbers: list[Replacement] = []
    # Digits that were found both alone and within an IBAN keep their own entry, which is the later.
    for entry in sorted(drawn, key=lambda entry: entry.value.isdigit()):
        run = DIGIT_RUN.search(entry.value) if entry.kind in _NUMBERS else None
        if run:
            digits = _digits(entry.stand_in[run.start() : run.end()])
            numbers.append(entry._replace(value=_digits(run[0]), stand_in=digits))
        if not run or run[0] != entry.value:
            # Where encodings of the value are alike, the plainest is last, and so wins.
            encoded = zip(_encodings(entry.value), _encodings(entry.stand_in), strict=True)
            literals += reversed([entry._replace(value=value, stand_in=stand_in) for value, stand_in in encoded])
    return Replacer(literals, numbers)


def _unescaped(match: re.Match[str]) -> str:
    letter = chr(int(match[1], 16))
    return letter if letter.isprintable() and letter not in '"\\' else match[0]


def pseudonymized(session: Json, in_prompt: Findings, in_rest: Findings, seed: str) -> Session | None:
    """None if no stand-in can hide what was found, or a value is written in some way that the replacement misses."""
    found = in_prompt | in_rest
    system, texts = split_off_prompt(session)
    if {"address", "birth date", "e-mail address"} & set(in_prompt.values()):  # The prompt is one person's.
        texts = passages(system) + texts
    is_split = any(scan_passage(passage) for passage in texts if passage.is_joined)
    if is_split or HEALTH_OF_PERSON in found.values():
        return None

    drawn = _drawn(_values_to_replace(found, texts), in_prompt, seed)
    replacer = _replacer(_with_user_names(drawn))
    written = _LETTER_ESCAPE.sub(_unescaped, _ENCODER.encode(session))
    places = replacer.places(written)
    changed, left = replaced(written, places)
    wanted = {_core(value, kind) for value, kind in found.items() if kind not in _NAMES}
    if wanted - {place.core for place in places} or replacer.places(readable(left)):
        return None
    try:
        return Session.model_validate_json(changed)
    except ValidationError:
        return None
