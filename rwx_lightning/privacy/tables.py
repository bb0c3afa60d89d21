"""Tables as records, so that a cell is read under its column's heading."""

import csv
import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.privacy.vocabulary import ADDRESS, BIRTH, HOME, KEY, LABELS, PASSWORD, as_words
from rwx_lightning.sessions.schema import Json

_DELIMITERS = ("|", "\t", ";", ",", "  ")
_HEADING = re.compile(r"(?:[^\W\d][\w.#/()'-]{0,40}(?: [\w.#/()'-]{1,20}){0,3}|#)?")
_RULED_LINE = re.compile(r"[-+|=: ]+")
_INSERT = re.compile(r"\(([\w\s,`\"]{3,1000})\)\s{0,8}values", re.IGNORECASE)
_SQL_ROW = re.compile(r"[\s,]{0,40}\(((?:'[^']{0,500}'|\(\)|[^'()]){1,2000}+)\)")
_HTML_CELL_END = re.compile(r"</t[hd]>\s*")
_HTML_TAG = re.compile(r"</?(?:table|thead|tbody|tr|th|td)\b[^<>]{0,200}>\s*")
_TELLING_WORDS = (*LABELS.values(), ADDRESS, BIRTH, HOME, KEY, PASSWORD)


def _cells(line: str, delimiter: str, quote: str = '"') -> list[str]:
    if delimiter == "  ":
        return re.split("  +", line.strip())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip(" *`") for cell in cells]


def are_headings(cells: list[Any]) -> bool:
    """Short names, one of which says what its column holds."""
    if len(cells) < 2 or not all(isinstance(cell, str) and _HEADING.fullmatch(cell) for cell in cells):
        return False
    words = ", ".join(map(as_words, cells))
    return any(cue.search(words) for cue in _TELLING_WORDS)


def _delimiter_of(line: str) -> str:
    return next((delimiter for delimiter in _DELIMITERS if delimiter in line.strip()), "")


def as_record(headings: list[str], row: list[Any]) -> Json:
    """Loses no cell, though headings may repeat or run out."""
    record: Json = {}
    for column, cell in enumerate(row):
        heading = headings[column] if column < len(headings) else ""
        record[f"{heading} {column}" if heading in record else heading] = cell
    return record


def split_off_tables(text: str) -> tuple[str, list[Json]]:
    """The text without the rows of its CSV, Markdown, HTML or aligned tables, and those rows."""
    if "</tr>" in text:
        text = _HTML_TAG.sub("", _HTML_CELL_END.sub("|", text).replace("</tr>", "\n"))
    prose: list[str] = []
    records: list[Json] = []
    headings: list[str] = []
    delimiter = ""
    for line in text.splitlines():
        if headings and _RULED_LINE.fullmatch(line):
            continue
        if headings and len(row := _cells(line, delimiter)) == len(headings):
            records.append(as_record(headings, row))
            continue
        prose.append(line)
        delimiter = _delimiter_of(line)
        cells = _cells(line, delimiter) if delimiter else []
        headings = cells if are_headings(cells) else []
    return "\n".join(prose), records


def inserted_rows(text: str) -> Iterator[Json]:
    """The rows of SQL's `INSERT INTO table (columns) VALUES (row), (row)`."""
    for insert in _INSERT.finditer(text):
        headings = _cells(" ".join(insert[1].split()), ",")
        position = insert.end()
        while row := _SQL_ROW.match(text, position):
            yield as_record(headings, _cells(" ".join(row[1].split()), ",", quote="'"))
            position = row.end()
