"""What the fields of a record say of one another: which key a value stands under, and which values belong together."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.reading.spelling import readable
from rwx_lightning.privacy.reading.tables import as_record
from rwx_lightning.privacy.vocabulary import BIRTH, QUALIFIER, any_of, as_words
from rwx_lightning.sessions.schema import Json

MAX_KEY_LENGTH = 60  # A longer key is data, and is read as text only.
_MAX_KEYS_IN_RECORD = 40
_MAX_DIGITS_IN_PART = 6

_VAGUE_KEY = re.compile(rf"(?:(?:{QUALIFIER}) ?){{0,2}}[ \d]*")  # "value", "home number", "line 2"
_NAMING_KEYS = ("name", "key", "label", "field", "type", "kind", "system", "question", "parameterkey")
_VALUE_KEYS = ("value", "values", "val", "number", "answer", "parametervalue")
_HEADING_KEYS = ("columns", "cols", "headers", "header", "fields", "keys")
_MAILBOX_KEY = re.compile(r"local part|mail.* (?:local|user)")
_NUMBER_PART = any_of("country, area, prefix, exchange, line, group, serial, part, block, cc, card, ssn, phone, number")


class Layout(NamedTuple):
    """What can be told from the keys of a record alone. Logs repeat a few layouts many times."""

    keys: list[str]  # Each field's `Passage.key`.
    record: str  # Their `Passage.record`.
    may_hold_parts: bool  # Only then can `joined_parts` find anything.
    may_be_named: bool  # Likewise for `named_keys`.
    may_be_table: bool  # Likewise for `with_rows_as_records`.


@lru_cache(maxsize=4096)
def layout_of(parent: str, raw_keys: tuple[str, ...]) -> Layout:
    keys = [_key_under(parent, key) for key in raw_keys]
    record = ", ".join([parent, *keys[:_MAX_KEYS_IN_RECORD]])
    return Layout(
        keys,
        record,
        may_hold_parts=bool(BIRTH.search(record)) or "domain" in keys or len(_NUMBER_PART.findall(record)) > 1,
        may_be_named=any(key.lower() in _VALUE_KEYS for key in raw_keys),
        may_be_table=any(key in _HEADING_KEYS for key in raw_keys),
    )


@lru_cache(maxsize=4096)
def _key_under(parent: str, raw_key: str) -> str:
    """A key in words. One that says little, such as "number", comes after its parent's."""
    words = ""
    if len(raw_key) <= MAX_KEY_LENGTH:
        words = as_words(readable(raw_key))
    if _VAGUE_KEY.fullmatch(words):
        return f"{parent[-MAX_KEY_LENGTH:]} {words}".strip()
    return words


def named_keys(fields: Json, keys: list[str]) -> list[str]:
    """The keys, where one field names another: in `{"name": "PIN", "value": 1}`, "value" becomes "value pin"."""
    name = _key_under("", _name_in(fields))
    named = []
    for raw_key, key in zip(fields, keys, strict=True):
        if raw_key.lower() in _VALUE_KEYS:
            named.append(f"{key} {name}".strip())
        else:
            named.append(key)
    return named


def _name_in(fields: Json) -> str:
    lowered = {key.lower(): value for key, value in fields.items()}
    for key in _NAMING_KEYS:
        name = lowered.get(key)
        if isinstance(name, str):
            return name
    return ""


def is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list) for row in value)


def with_rows_as_records(fields: Json) -> Json:
    """The fields of `{"columns": ["tel"], "rows": [["555"]]}`, with "rows" as `[{"tel": "555"}]`."""
    headings = _headings_in(fields)
    if not headings:
        return fields
    tables = {}
    for key, value in fields.items():
        if is_rows(value):
            tables[key] = [as_record(headings, row) for row in value]
    return fields | tables


def _headings_in(fields: Json) -> list[str]:
    for key in _HEADING_KEYS:
        columns = fields.get(key)
        if isinstance(columns, list):
            return [str(column.get("name") if isinstance(column, dict) else column) for column in columns]
    return []


def is_short_number(value: Any) -> bool:
    """Whether a value could be one part of a phone, card or id number."""
    if type(value) not in (str, int):
        return False
    digits = str(value).removeprefix("+")
    return len(digits) <= _MAX_DIGITS_IN_PART and digits.isdigit()


def joined_parts(fields: Json, parent: str) -> Iterator[Passage]:
    """A birth date, an e-mail address or a number whose parts have a field each. The keys of `fields` are in words."""
    birth_fields = {}  # By the last word of the key, so "birth year" is "year".
    mailboxes = []
    number_parts = []
    for key, value in fields.items():
        full_key = f"{parent} {key}"
        if BIRTH.search(full_key):
            birth_fields[key.rpartition(" ")[-1]] = value
        if _MAILBOX_KEY.search(full_key):
            mailboxes.append(value)
        if is_short_number(value) and _NUMBER_PART.search(key):
            number_parts.append(str(value))

    for date_keys in (("day", "month", "year"), ("d", "m", "y")):
        if all(key in birth_fields for key in date_keys):
            date = " ".join(str(birth_fields[key]) for key in date_keys)
            yield Passage(date, "dob", is_joined=True)
    if mailboxes and "domain" in fields:
        yield Passage(f"{mailboxes[0]}@{fields['domain']}", is_joined=True)
    if len(number_parts) > 1:
        yield Passage("-".join(number_parts), parent, is_joined=True)
