"""Find people's names, where the text introduces or stores them as such. A name alone is not personal data."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.reading.spelling import lower_case
from rwx_lightning.privacy.vocabulary import ADDRESS, PUBLIC_PLACE, PUBLIC_ROLE, any_of

_MAX_NAME_LENGTH = 60

_WORD = r"[A-ZÀ-ÞА-ЯЁ][^\W\d_]{0,24}(?:['-][^\W\d_]{2,24})?"  # Lund, O'Neill, Anne-Marie
_PARTICLES = r"(?:(?:van|von|de|der|da|di|del|[A-Z]\.) ){0,2}"  # van der, J.
_NAME = rf"{_WORD}(?: {_PARTICLES}{_WORD}){{1,2}}"  # Two or three words: Anna van der Berg
_FULL_NAME = re.compile(_NAME)
_NAME_AT_END = re.compile(
    rf"\b({_NAME})[\"']?"
    r"(?:,|\n| -| \||\t|;|(?:,? \w+){0,2} at| \()"  # A separator, or such words as " lives at"
    r"[\s\"']*(?:\w+ )?(?:[\d/]+,? )?$"  # Perhaps a word and a number, as in "born " or "Flat 4, "
)
_INTRODUCTION = any_of("""
    name is, name:, i am, i'm, this is, ich heiße, ich bin, me llamo, soy, m'appelle, dear, customer,
    patient:?, employee, passenger, ship to:?, зовут,
    my (?:wife|husband|partner|son|daughter|mother|father|sister|brother|friend|aunt|uncle|colleague|neighbou?r).?,
    mrs?[.]?, ms[.]?""")
# After these words a name needs no capitals: "my name is mia lund".
_SAID_NAME = re.compile(
    r"my (?:\w+ )?name is (?!not )"
    r"(?P<name>[^\W\d_]{2,}(?: (?!and|but|my|from|with|the|in|at)[^\W\d_]{2,})?)"
)

_NAME_QUALIFIER = "first|last|full|given|family|middle|sur|customer|holder|passenger|patient"
_NAME_KEY = re.compile(rf"(?:{_NAME_QUALIFIER}) ?name$")
# As in `first_name="Kim"`.
_ASSIGNED_NAME = re.compile(rf"""(?:{_NAME_QUALIFIER})[ _]?name["']?[:=] ?["'](?P<name>[^"'\n]{{2,60}})""")
_POSSIBLE_NAME_KEY = re.compile(r"(?:name|patient|customer|holder)$")
_RECORD_OF_GOODS = re.compile(r"product|item|price|sku|variants")
_NO_NAME = any_of("i, hi, hello, get, set, list, create, update, delete, search, find, run, send, add, order, id, card")


def find_names(passage: Passage) -> list[str]:
    text = passage.text
    if passage.key.endswith("name") and len(text) <= _MAX_NAME_LENGTH and _NAME_KEY.search(passage.key):
        return [text]
    if " " not in text:
        return []
    names = list(_introduced_names(text))
    if _may_hold_full_name(passage.key, passage.record) and _FULL_NAME.fullmatch(text):
        names.append(text)
    return [name for name in names if _is_name(name)]


def name_at_end(text: str) -> str | None:
    """The name that ends a text, as it would before an address on an envelope: "Kim Lund, "."""
    match = _NAME_AT_END.search(text)
    if match and _is_name(match[1]):
        return match[1]
    return None


def _introduced_names(text: str) -> Iterator[str]:
    lowered = lower_case(text)
    for introduction in _INTRODUCTION.finditer(lowered):
        if name := _FULL_NAME.match(text, introduction.end() + 1):
            yield name[0]
    if "name" in lowered:
        for pattern in (_SAID_NAME, _ASSIGNED_NAME):
            for match in pattern.finditer(lowered):
                yield text[match.start("name") : match.end("name")]


@lru_cache(maxsize=4096)
def _may_hold_full_name(key: str, record: str) -> bool:
    """A field called "name" may hold a person's, unless its record is about goods."""
    return bool(_POSSIBLE_NAME_KEY.search(key)) and not _RECORD_OF_GOODS.search(record)


def _is_name(words: str) -> bool:
    """Other things have capitals too, such as "Get Order" and "Grand Hotel"."""
    lowered = words.lower()
    return not any(cue.search(lowered) for cue in (_NO_NAME, ADDRESS, PUBLIC_PLACE, PUBLIC_ROLE))
