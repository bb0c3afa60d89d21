"""Separate the prose of a text from the data that is written in it: JSON, SQL rows and tables."""

import json
import re
from typing import Any

from rwx_lightning.privacy.reading.spelling import readable
from rwx_lightning.privacy.reading.tables import inserted_rows, split_off_tables

# Python takes time in step with the whole text to report each piece of broken JSON, so only so many are tried.
_MAX_BROKEN_JSON = 20
_JSON_START = re.compile(
    r'\{\s{0,40}"'  # An object
    r"|\[\s{0,40}[\[{]"  # A list of lists or objects
    r'|\A\[|\A"'  # Any list or string, if it opens the text
)


def _with_every_pair(pairs: list[tuple[str, Any]]) -> Any:
    """An object as a dict, or as a list of dicts where a repeated key would hide its earlier values."""
    record = dict(pairs)
    if len(record) == len(pairs):
        return record
    return [{key: value} for key, value in pairs]


_DECODER = json.JSONDecoder(object_pairs_hook=_with_every_pair, parse_int=str, parse_float=str, strict=False)


def _split_off_json(text: str) -> tuple[str, list[Any]]:
    """The text around the JSON that it holds, and that JSON."""
    prose = []
    values = []
    prose_start = 0
    position = 0
    failures = 0
    while failures < _MAX_BROKEN_JSON:
        opening = _JSON_START.search(text, position)
        if not opening:
            break
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            position = opening.start() + 1
            failures += 1
            continue
        is_quotation = isinstance(value, str) and position < len(text)  # "Hello," she said.
        if not is_quotation:
            prose.append(text[prose_start : opening.start()])
            values.append(value)
            prose_start = position
    prose.append(text[prose_start:])
    return "\n".join(prose), values


def split_off_data(text: str) -> tuple[str, list[Any]]:
    """The prose of a text in its plain spelling, and the data that was written in it."""
    prose, data = _split_off_json(text)
    prose = readable(prose)
    if "VALUES" in prose or "values" in prose:
        data += inserted_rows(prose)
    if "\n" in prose or "</tr>" in prose:
        prose, rows = split_off_tables(prose)
        data += rows
    return prose, data
