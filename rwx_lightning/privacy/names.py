"""People's names, where the text introduces or stores them as such. A name alone is not personal data."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rwx_lightning.privacy.passages import Passage
from rwx_lightning.privacy.spelling import lower_case
from rwx_lightning.privacy.vocabulary import ADDRESS, PUBLIC_PLACE, PUBLIC_ROLE, any_of

_WORD = r"[A-ZÀ-ÞА-ЯЁ][^\W\d_]{0,24}(?:['-][^\W\d_]{2,24})?"
_NAME = rf"{_WORD}(?: (?:(?:van|von|de|der|da|di|del|[A-Z]\.) ){{0,2}}{_WORD}){{1,2}}"
_FULL_NAME = re.compile(_NAME)
_NAME_BEFORE = re.compile(
    rf"\b({_NAME})[\"']?(?:,|\n| -| \||\t|;|(?:,? \w+){{0,2}} at| \()[\s\"']*(?:\w+ )?(?:[\d/]+,? )?$"
)
_INTRODUCTION = any_of("""
    name is, name:, i am, i'm, this is, ich heiße, ich bin, me llamo, soy, m'appelle, dear, customer,
    patient:?, employee, passenger, ship to:?, зовут,
    my (?:wife|husband|partner|son|daughter|mother|father|sister|brother|friend|aunt|uncle|colleague|neighbou?r).?,
    mrs?[.]?, ms[.]?""")
_SAID_NAME = re.compile(
    r"my (?:\w+ )?name is (?!not )([^\W\d_]{2,})(?: (?!and|but|my|from|with|the|in|at)([^\W\d_]{2,}))?"
)
_PERSON = "first|last|full|given|family|middle|sur|customer|holder|passenger|patient"
_NAME_KEY = re.compile(rf"(?:{_PERSON}) ?name$")
_ASSIGNED = re.compile(rf"""(?:{_PERSON})[ _]?name["']?[:=] ?["']([^"'\n]{{2,60}})""")
_OF_GOODS = re.compile(r"product|item|price|sku|variants")
_NO_NAME = any_of("i, hi, hello, get, set, list, create, update, delete, search, find, run, send, add, order, id, card")


def _is_name(words: str) -> bool:
    lowered = words.lower()
    return not any(cue.search(lowered) for cue in (_NO_NAME, ADDRESS, PUBLIC_PLACE, PUBLIC_ROLE))


@lru_cache(maxsize=4096)
def _may_hold_full_name(key: str, record: str) -> bool:
    return bool(re.search(r"(?:name|patient|customer|holder)$", key)) and not _OF_GOODS.search(record)


def name_before(text: str) -> str | None:
    """The name at the end of `text`, as on an envelope."""
    name = _NAME_BEFORE.search(text)
    return name[1] if name and _is_name(name[1]) else None


def _written_names(text: str) -> Iterator[str]:
    lowered = lower_case(text)
    for cue in _INTRODUCTION.finditer(lowered):
        if name := _FULL_NAME.match(text, cue.end() + 1):
            yield name[0]
    if "name" in lowered:
        for match in (*_SAID_NAME.finditer(lowered), *_ASSIGNED.finditer(lowered)):
            yield text[match.start(1) : match.end()]


def find_names(passage: Passage) -> list[str]:
    text = passage.text
    if passage.key.endswith("name") and len(text) <= 60 and _NAME_KEY.search(passage.key):
        return [text]
    if " " not in text:
        return []
    names = list(_written_names(text))
    if _may_hold_full_name(passage.key, passage.record) and _FULL_NAME.fullmatch(text):
        names.append(text)
    return list(filter(_is_name, names))
