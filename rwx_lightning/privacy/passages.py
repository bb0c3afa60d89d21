"""A session as the pieces of text that it holds, each with the key or the column heading that it stands under."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

from rwx_lightning.privacy.spelling import readable
from rwx_lightning.privacy.tables import are_headings, as_record, inserted_rows, split_off_tables
from rwx_lightning.privacy.vocabulary import BIRTH, QUALIFIER, any_of, as_words, label_of_key
from rwx_lightning.sessions.schema import Json


class Passage(NamedTuple):
    text: str
    key: str = ""  # In words, such as "home phone". A key that says little follows its parent's: "phone number".
    record: str = ""  # Its parent's key, the keys beside it and their `type`. They tell a customer from a shop.
    is_joined: bool = False  # Put together from several fields, and so written nowhere.


_MAX_KEY = 60  # Characters. A longer key is data, and is read as text only.
_MAX_KEYS_TOLD = 40
_MAX_BROKEN_JSON = 20  # In one text. Python takes the whole text's time to report each.
_MARKUP = re.compile(r'[^ -~]|["\\%&(<\[+]')  # A text with none of these is plain as it stands.
_JSON_START = re.compile(r'\{\s{0,40}"|\[\s{0,40}[\[{]|\A\[|\A"')
_VAGUE_KEY = re.compile(rf"(?:(?:{QUALIFIER}) ?){{0,2}}[ \d]*")
_NAMING_KEYS = ("name", "key", "label", "field", "type", "kind", "system", "question", "parameterkey")
_VALUE_KEYS = ("value", "values", "val", "number", "answer", "parametervalue")
_HEADING_KEYS = ("columns", "cols", "headers", "header", "fields", "keys")
_MAILBOX = re.compile(r"local part|mail.* (?:local|user)")
_NUMBER_PART = any_of("country, area, prefix, exchange, line, group, serial, part, block, cc, card, ssn, phone, number")


def _with_every_pair(pairs: list[tuple[str, Any]]) -> Any:
    """A repeated key would otherwise hide its earlier values."""
    record = dict(pairs)
    return record if len(record) == len(pairs) else [{key: value} for key, value in pairs]


_DECODER = json.JSONDecoder(object_pairs_hook=_with_every_pair, parse_int=str, parse_float=str, strict=False)


def _split_off_json(text: str) -> tuple[str, list[Any]]:
    """The text around the JSON that it holds, and that JSON."""
    prose, values = [], []
    done = position = failures = 0
    while failures < _MAX_BROKEN_JSON and (start := _JSON_START.search(text, position)):
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.start() + 1
            failures += 1
            continue
        is_quotation = isinstance(value, str) and position < len(text)
        if not is_quotation:
            prose.append(text[done : start.start()])
            values.append(value)
            done = position
    return "\n".join([*prose, text[done:]]), values


def _split(text: str) -> tuple[str, list[Any]]:
    """The prose of a text, and the data that is written in it."""
    prose, data = _split_off_json(text)
    prose = readable(prose)
    if "VALUES" in prose or "values" in prose:
        data += inserted_rows(prose)
    if "\n" in prose or "</tr>" in prose:
        prose, rows = split_off_tables(prose)
        data += rows
    return prose, data


@lru_cache(maxsize=4096)
def _key_under(parent: str, key: str) -> str:
    words = as_words(readable(key)) if len(key) <= _MAX_KEY else ""
    return f"{parent[-_MAX_KEY:]} {words}".strip() if _VAGUE_KEY.fullmatch(words) else words


def _is_short_number(value: Any) -> bool:
    return type(value) in (str, int) and len(text := str(value).removeprefix("+")) <= 6 and text.isdigit()


def _joined(fields: dict[str, Any], parent: str) -> Iterator[Passage]:
    """A date, an e-mail address or a number whose parts have a field each."""
    dated = {key.rpartition(" ")[2]: value for key, value in fields.items() if BIRTH.search(f"{parent} {key}")}
    for names in (("day", "month", "year"), ("d", "m", "y")):
        if all(name in dated for name in names):
            yield Passage(" ".join(str(dated[name]) for name in names), "dob", is_joined=True)
    mailboxes = [value for key, value in fields.items() if _MAILBOX.search(f"{parent} {key}")]
    if mailboxes and "domain" in fields:
        yield Passage(f"{mailboxes[0]}@{fields['domain']}", is_joined=True)
    parts = {key: str(value) for key, value in fields.items() if _is_short_number(value) and _NUMBER_PART.search(key)}
    if len(parts) > 1:
        yield Passage("-".join(parts.values()), parent, is_joined=True)


class _Layout(NamedTuple):
    """What the keys of a record say. Logs repeat a few layouts many times."""

    keys: list[str]  # As `Passage.key`.
    record: str
    may_hold_parts: bool
    may_be_named: bool
    may_be_table: bool


@lru_cache(maxsize=4096)
def _layout(parent: str, keys: tuple[str, ...]) -> _Layout:
    words = [_key_under(parent, key) for key in keys]
    record = ", ".join([parent, *words[:_MAX_KEYS_TOLD]])
    return _Layout(
        words,
        record,
        may_hold_parts=bool(BIRTH.search(record)) or "domain" in words or len(_NUMBER_PART.findall(record)) > 1,
        may_be_named=any(key.lower() in _VALUE_KEYS for key in keys),
        may_be_table=any(key in _HEADING_KEYS for key in keys),
    )


def _named_keys(fields: Json, keys: list[str]) -> list[str]:
    """In `{"name": "DB_PASSWORD", "value": ...}`, one field names the other."""
    lowered = {key.lower(): value for key, value in fields.items()}
    name = next((lowered[key] for key in _NAMING_KEYS if isinstance(lowered.get(key), str)), "")
    named = zip(fields, keys, strict=True)
    return [f"{key} {_key_under('', name)}".strip() if field.lower() in _VALUE_KEYS else key for field, key in named]


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list) for row in value)


def _with_headings(fields: Json) -> Json:
    """`{"columns": [...], "rows": [[...]]}`, with each row as a record."""
    columns: list[Any] = next((fields[key] for key in _HEADING_KEYS if isinstance(fields.get(key), list)), [])
    headings = [str(column.get("name") if isinstance(column, dict) else column) for column in columns]
    tables = {key: rows for key, rows in fields.items() if headings and _is_rows(rows)}
    return fields | {key: [as_record(headings, row) for row in rows] for key, rows in tables.items()}


class _Walk:
    """Breadth first, so that no nesting is too deep."""

    def __init__(self, data: Any) -> None:
        self.found: list[Passage] = []
        self._keys: dict[str, None] = {}
        self._seen: set[tuple[str, str, str]] = set()
        self._pending: list[tuple[Any, str, str]] = [(data, "", "")]  # A value, its key and its record.
        for entry in self._pending:
            value, key, record = entry
            if isinstance(value, str):
                if entry not in self._seen:
                    self._seen.add(entry)
                    self._read_text(value, key, record)
            elif isinstance(value, dict):
                self._read_record(value, key)
            elif isinstance(value, list | tuple):
                self._read_list(list(value), key, record)
            elif value is not None and not isinstance(value, bool):
                self._pending.append((str(value), key, record))
        self.found += [Passage(readable(key)) for key in self._keys]

    def _read_text(self, text: str, key: str, record: str) -> None:
        if _MARKUP.search(text):
            text, data = _split(text)
            self._pending += [(value, key, record) for value in data]
        self.found.append(Passage(text, key, record))

    def _read_record(self, fields: Json, parent: str) -> None:
        self._keys.update(dict.fromkeys(fields))
        layout = _layout(parent, tuple(fields))
        keys = _named_keys(fields, layout.keys) if layout.may_be_named else layout.keys
        if layout.may_be_table:
            fields = _with_headings(fields)
        if layout.may_hold_parts:
            self.found += _joined(dict(zip(keys, fields.values(), strict=True)), parent)
        record = layout.record
        if isinstance(kind := fields.get("type"), str):
            record += f", {kind[:_MAX_KEY].lower()}"
        self._pending += zip(fields.values(), keys, repeat(record))

    def _read_list(self, items: list[Any], key: str, record: str) -> None:
        if _is_rows(items) and are_headings(items[0]):
            items = [items[0], *(as_record(items[0], row) for row in items[1:])]
        elif 2 < len(items) < 6 and label_of_key(key) and all(map(_is_short_number, items)):
            self.found.append(Passage("".join(map(str, items)), key, is_joined=True))
        self._pending += zip(items, repeat(key), repeat(record))


def passages(data: Any) -> list[Passage]:
    """Every distinct key and value, also of the JSON and the tables that are written inside strings."""
    return _Walk(data).found
