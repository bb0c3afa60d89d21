"""Make up a stand-in for each personal value.

A stand-in depends on the session's seed and on the order of its values, never on a value, so it gives nothing away.
"""

import random
import re
import string
from itertools import pairwise

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.finders.address_shapes import UNIT
from rwx_lightning.privacy.kinds import Findings
from rwx_lightning.privacy.reading.spelling import digits_of
from rwx_lightning.privacy.stand_ins.dates import another_date, date_key
from rwx_lightning.privacy.stand_ins.replacing import DIGIT_RUN, Replacement

_SYLLABLES = [consonant + vowel for consonant in "bdfklmnprstv" for vowel in "aeiou"]
_PHONE_DIGITS = 9  # The last nine digits are the same with a country code, a leading 0 or neither.
_LETTERS = re.compile(r"[^\W\d_]+")
# It captures "48" and "Harbour" in "48 N. Harbour Road".
_NUMBER_AND_STREET = re.compile(r"(\d+\w?),? (?:[NSEW]\.? |North |South |East |West )?(\w{3,})")


def core_of(value: str, kind: str) -> str:
    """What all spellings of a value have in common: "48 harbour" for "48 Harbour Road" and "48 Harbour Rd"."""
    if kind == kinds.BIRTH_DATE:
        return date_key(value)
    if kind == kinds.ADDRESS:
        street = _NUMBER_AND_STREET.match(value)
        if street:
            return " ".join(street.groups()).lower()
    if kind == kinds.PHONE and DIGIT_RUN.search(value):
        return digits_of(value)[-_PHONE_DIGITS:]
    if kind in kinds.NUMBERS:
        return re.sub(r"\W", "", value).lower()
    return value.lower()


def draw_replacements(values: Findings, in_prompt: Findings, seed: str) -> list[Replacement]:
    """A replacement for each of the values, and for the user names that can be made of them."""
    prompt_random = random.Random(0)  # A prompt that sessions share must stay the same in all of them.
    session_random = random.Random(seed)
    seed_of_core: dict[str, float] = {}  # Two spellings of a value must stay one value.
    replacements = []
    for value, kind in values.items():
        core = core_of(value, kind)
        if core not in seed_of_core:
            source = prompt_random if value in in_prompt else session_random
            seed_of_core[core] = source.random()
        spelling = value
        if kind in kinds.NUMBERS and core.isdigit() and DIGIT_RUN.fullmatch(core):
            spelling = core  # Bare digits are matched under any punctuation.
        stand_in = _stand_in(spelling, kind, random.Random(seed_of_core[core]))
        replacements.append(Replacement(spelling, kind, stand_in, core))
    return _with_user_names(replacements)


def _stand_in(value: str, kind: str, draw: random.Random) -> str:
    if kind == kinds.EMAIL:
        return f"{_word(draw)}.{_word(draw)}@example.com".lower()
    if kind == kinds.NAME:
        return _word(draw)
    if kind == kinds.ADDRESS and UNIT.fullmatch(value):
        return re.sub(r"\d+", str(draw.randint(1000, 9999)), value)
    if kind == kinds.ADDRESS:
        return f"{draw.randint(1, 999)} {_word(draw)} Street"
    if kind == kinds.BIRTH_DATE:
        return another_date(value, draw.random())
    # Any other value keeps its shape, so that a schema's pattern still holds.
    return "".join(_another_character(character, draw) for character in value)


def _word(draw: random.Random) -> str:
    return "".join(draw.choices(_SYLLABLES, k=3)).capitalize()


def _another_character(character: str, draw: random.Random) -> str:
    if character.isdigit():
        return draw.choice("123456789")  # With no leading zero, a JSON number stays one.
    if not character.isalpha():
        return character
    if character.isupper():
        return draw.choice(string.ascii_uppercase)
    return draw.choice(string.ascii_lowercase)


def _with_user_names(replacements: list[Replacement]) -> list[Replacement]:
    """Names recur run together, as in `miali88`, and in e-mail addresses. There they get the same stand-ins."""
    names = {entry.core: entry.stand_in for entry in replacements if entry.kind == kinds.NAME}
    run_together = {first + last: names[first] + names[last] for first, last in pairwise(names)}
    names |= run_together

    extended = [Replacement(name.capitalize(), kinds.NAME, stand_in, name) for name, stand_in in run_together.items()]
    for entry in replacements:
        if entry.kind == kinds.EMAIL:
            address = _email_from_names(entry.value, names)
            extended.append(entry._replace(stand_in=address or entry.stand_in))
        else:
            extended.append(entry)
    return extended


def _email_from_names(address: str, names: dict[str, str]) -> str | None:
    """A stand-in made of the names' stand-ins, or None if the address is not made of names.

    An agent may read a name or a user name off `mia_li_3668@...`, so it must be able to do so off the stand-in too.
    """
    mailbox, _, _ = address.lower().partition("@")
    words = _LETTERS.findall(mailbox)
    if not words or not all(word in names for word in words):
        return None
    return _LETTERS.sub(lambda word: names[word[0]].lower(), mailbox) + "@example.com"
