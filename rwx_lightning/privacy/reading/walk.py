"""Visit every key and value of some data, and collect them as passages."""

import re
from itertools import repeat
from typing import Any

from rwx_lightning.privacy.reading import records
from rwx_lightning.privacy.reading.embedded import split_off_data
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.reading.spelling import readable
from rwx_lightning.privacy.reading.tables import are_headings, as_record
from rwx_lightning.privacy.vocabulary import label_of_key
from rwx_lightning.sessions.schema import Json

_MARKUP = re.compile(r'[^ -~]|["\\%&(<\[+]')  # A text with none of these is plain as it stands.
_PARTS_OF_A_NUMBER = range(3, 6)  # How many items a list such as `"phone": [312, 441, 7226]` may have.


def passages_in(data: Any) -> list[Passage]:
    """Every distinct key and value, also of the JSON and the tables that are written inside strings."""
    return _Walk().through(data)


class _Walk:
    """One visit to some data. It goes breadth first, with no recursion, so that no nesting is too deep."""

    def __init__(self) -> None:
        self._passages: list[Passage] = []
        self._raw_keys: dict[str, None] = {}  # A set that keeps its order.
        self._seen: set[tuple[str, str, str]] = set()
        self._queue: list[tuple[Any, str, str]] = []  # Each value, with its passage's key and record.

    def through(self, data: Any) -> list[Passage]:
        self._queue.append((data, "", ""))
        for entry in self._queue:  # The queue grows while it is read.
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
                self._queue.append((str(value), key, record))
        # A key can be personal too, as in a map from e-mail addresses to counts.
        self._passages += [Passage(readable(key)) for key in self._raw_keys]
        return self._passages

    def _read_text(self, text: str, key: str, record: str) -> None:
        if _MARKUP.search(text):
            text, data = split_off_data(text)
            self._queue += [(value, key, record) for value in data]
        self._passages.append(Passage(text, key, record))

    def _read_record(self, fields: Json, parent: str) -> None:
        self._raw_keys.update(dict.fromkeys(fields))
        layout = records.layout_of(parent, tuple(fields))
        keys = layout.keys
        if layout.may_be_named:
            keys = records.named_keys(fields, keys)
        if layout.may_be_table:
            fields = records.with_rows_as_records(fields)
        if layout.may_hold_parts:
            fields_in_words = dict(zip(keys, fields.values(), strict=True))
            self._passages += records.joined_parts(fields_in_words, parent)
        record = layout.record
        record_type = fields.get("type")
        if isinstance(record_type, str):
            record += f", {record_type[: records.MAX_KEY_LENGTH].lower()}"
        self._queue += zip(fields.values(), keys, repeat(record))

    def _read_list(self, items: list[Any], key: str, record: str) -> None:
        if records.is_rows(items) and are_headings(items[0]):
            headings, *rows = items
            items = [headings, *(as_record(headings, row) for row in rows)]
        elif len(items) in _PARTS_OF_A_NUMBER and label_of_key(key) and all(map(records.is_short_number, items)):
            number = "".join(map(str, items))
            self._passages.append(Passage(number, key, is_joined=True))
        self._queue += zip(items, repeat(key), repeat(record))
