"""Turn tables into records, so that a cell is read under its column's heading."""

import csv
import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.privacy.vocabulary import ADDRESS, BIRTH, HOME, KEY, LABELS, PASSWORD, as_words
from rwx_lightning.sessions.schema import Json

_ALIGNED = "  "  # Columns that are lined up with two spaces or more.
_DELIMITERS = ("|", "\t", ";", ",", _ALIGNED)
# Up to four words that do not start with a digit, such as "Date of birth". It may also be "#", or empty.
_HEADING = re.compile(r"(?:[^\W\d][\w.#/()'-]{0,40}(?: [\w.#/()'-]{1,20}){0,3}|#)?")
_RULED_LINE = re.compile(r"[-+|=: ]+")  # |---|:--:|
_SQL_COLUMNS = re.compile(r"\(([\w\s,`\"]{3,1000})\)\s{0,8}values", re.IGNORECASE)  # (name, joined) VALUES
_SQL_ROW = re.compile(r"[\s,]{0,40}\(((?:'[^']{0,500}'|\(\)|[^'()]){1,2000}+)\)")  # , ('Kim (HR)', NOW())
_HTML_CELL_END = re.compile(r"</t[hd]>\s*")
_HTML_TAG = re.compile(r"</?(?:table|thead|tbody|tr|th|td)\b[^<>]{0,200}>\s*")
_TELLING_WORDS = (*LABELS.values(), ADDRESS, BIRTH, HOME, KEY, PASSWORD)


def _cells(line: str, delimiter: str, quote: str = '"') -> list[str]:
    if delimiter == _ALIGNED:
        return re.split("  +", line.strip())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip(" *`") for cell in cells]  # Markdown marks up a cell with these.


def are_headings(cells: list[Any]) -> bool:
    """Whether the cells are all short names, of which at least one says what its column holds."""
    if len(cells) < 2:
        return False
    if not all(isinstance(cell, str) and _HEADING.fullmatch(cell) for cell in cells):
        return False
    words = ", ".join(map(as_words, cells))
    return any(cue.search(words) for cue in _TELLING_WORDS)


def _delimiter_of(line: str) -> str:
    line = line.strip()
    for delimiter in _DELIMITERS:
        if delimiter in line:
            return delimiter
    return ""


def _headings_in(line: str, delimiter: str) -> list[str]:
    """The cells of a line that opens a table. Any other line has none."""
    if delimiter:
        cells = _cells(line, delimiter)
        if are_headings(cells):
            return cells
    return []


def as_record(headings: list[str], row: list[Any]) -> Json:
    """A row's cells by their headings. No cell is lost, though headings may repeat or run out."""
    record: Json = {}
    for column, cell in enumerate(row):
        heading = headings[column] if column < len(headings) else ""
        if heading in record:
            heading = f"{heading} {column}"
        record[heading] = cell
    return record


def split_off_tables(text: str) -> tuple[str, list[Json]]:
    """The text without the rows of its CSV, Markdown, HTML or aligned tables, and those rows."""
    if "</tr>" in text:
        text = _HTML_CELL_END.sub("|", text)
        text = text.replace("</tr>", "\n")
        text = _HTML_TAG.sub("", text)
    prose: list[str] = []
    records: list[Json] = []
    headings: list[str] = []  # Empty outside a table.
    delimiter = ""
    for line in text.splitlines():
        if headings:
            if _RULED_LINE.fullmatch(line):
                continue
            row = _cells(line, delimiter)
            if len(row) == len(headings):
                records.append(as_record(headings, row))
                continue
        prose.append(line)
        delimiter = _delimiter_of(line)
        headings = _headings_in(line, delimiter)
    return "\n".join(prose), records


def inserted_rows(text: str) -> Iterator[Json]:
    """The rows of SQL's `INSERT INTO table (columns) VALUES (row), (row)`."""
    for columns in _SQL_COLUMNS.finditer(text):
        headings = _cells(_on_one_line(columns[1]), ",")
        position = columns.end()
        while row := _SQL_ROW.match(text, position):
            cells = _cells(_on_one_line(row[1]), ",", quote="'")
            yield as_record(headings, cells)
            position = row.end()


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
