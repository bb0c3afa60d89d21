"""An experiment's table, with a row for each user: from Parquet, or from CSV as a spreadsheet saves it."""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.evaluation.ab.statistics import Column, Mask

BEFORE = "pre_"  # The prefix of the columns for the period before the experiment.

_REQUIRED = ("user", "arm", "tool_calls", "tool_failures")
# A workbook cannot be read. Taking it for a table gets the user the advice to save it as CSV.
_SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")
_SEPARATORS = ",;\t|"
_LAST_LINE_FOR_HEADINGS = 50

_NOT_AVAILABLE = r"(?i)^(na|n/a|nan|null|none|-)$"
_SPACED_THOUSANDS = r"(\d)[ '\x{a0}\x{202f}](\d{3})"  # As in 1 200 and 1'200.
_NUMBER_OR_BLANK = r"^([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?$"


class _Headings(NamedTuple):
    """A CSV file's row of headings."""

    names: list[str]
    line: int  # Counted from 1.
    separator: str


def is_table(path: Path) -> bool:
    """Whether the input is a table of users, and not a log of sessions. Parquet may hold either."""
    suffix = path.suffix.lower()
    if suffix == ".parquet" and path.is_file():
        with blaming(f"input: cannot read {path}", "save it again"):
            return "tool_calls" in map(_column_name, parquet.read_schema(path).names)
    return suffix in _SPREADSHEET_SUFFIXES


class UserTable:
    """The table's columns by name. Each row remembers its line in the file, so that an error can name it."""

    def __init__(self, table: pa.Table, path: Path, first_line: int = 1, decimal_comma: bool = False) -> None:
        self._path = path
        self._decimal_comma = decimal_comma
        names = [_column_name(heading) for heading in table.column_names]
        for name in (*_REQUIRED, *names):
            if name and names.count(name) != 1:
                raise InputError(f"{path}: it needs one column called {name}, and has {names.count(name)}.")
        self._columns = dict(zip(names, table.columns, strict=True))
        self._lines = np.arange(len(table)) + first_line
        self._drop_blank_rows()
        self._require_distinct_users()

    @classmethod
    def read(cls, path: Path) -> Self:
        unreadable = blaming(f"input: cannot read {path}", "save it as CSV in UTF-8, or as Parquet")
        if path.suffix.lower() == ".parquet":
            with unreadable:
                table = parquet.read_table(path)
            return cls(table, path)
        with unreadable:
            headings = _find_headings(path)
            table = _read_csv(path, headings)
        # Spreadsheets separate cells by semicolons where the comma is the decimal mark.
        return cls(table, path, first_line=headings.line + 1, decimal_comma=headings.separator == ";")

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def require(self, holds: Mask, fault: str) -> None:
        """Raise `InputError` with the line of the first row for which `holds` is false."""
        if not holds.all():
            raise InputError(f"{self._path}:{self._lines[holds.argmin()]}: {fault}.")

    def text(self, name: str) -> pa.ChunkedArray:
        """A column's cells as trimmed text."""
        cells = self._columns[name].cast(pa.string())
        return compute.utf8_trim_whitespace(cells).fill_null("")

    def numbers(self, name: str, *, whole: bool) -> Column:
        """A column's cells as numbers that are 0 or more. A blank cell is NaN."""
        column = self._columns[name]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            values: Column = column.cast(pa.float64(), safe=False).to_numpy()
        else:
            values = self._parsed(name, whole)
        is_sound = np.isfinite(values) & (values >= 0)
        wanted = "number"
        if whole:
            is_sound &= values == np.round(values)
            wanted = "whole number"
        self.require(is_sound | np.isnan(values), f"{name} must be a {wanted}, 0 or more")
        return values

    def _is_filled(self, name: str) -> Mask:
        is_filled: Mask = compute.not_equal(self.text(name), "").to_numpy()
        return is_filled

    def _drop_blank_rows(self) -> None:
        has_content = np.any([self._is_filled(name) for name in _REQUIRED], axis=0)
        self._columns = {name: column.filter(has_content) for name, column in self._columns.items()}
        self._lines = self._lines[has_content]

    def _require_distinct_users(self) -> None:
        self.require(self._is_filled("user"), "user is blank; remove the row, or fill it in")
        # Users are numbered as they first appear, so a user's number is that of the row until one appears again.
        numbers = self.text("user").combine_chunks().dictionary_encode().indices.to_numpy()
        self.require(numbers == np.arange(len(numbers)), "this user has an earlier row; add their rows up into one")

    def _parsed(self, name: str, whole: bool) -> Column:
        """The numbers in a column of text, which may have thousands marks, decimal commas and percent signs."""
        text = compute.replace_substring_regex(self.text(name), _NOT_AVAILABLE, "")
        text = compute.replace_substring_regex(text, _SPACED_THOUSANDS, r"\1\2")
        if whole:
            text = self._without_thousands_marks(name, text)
        is_percentage = compute.ends_with(text, "%").to_numpy()
        text = compute.utf8_rtrim(text, "% \u00a0")
        text = compute.replace_substring(text, ",", ".")
        self.require(compute.match_substring_regex(text, _NUMBER_OR_BLANK).to_numpy(), f"{name} is not a number")
        text = compute.if_else(compute.equal(text, ""), "nan", text)
        values: Column = text.cast(pa.float64()).to_numpy()
        return values * np.where(is_percentage, 0.01, 1)

    def _without_thousands_marks(self, name: str, counts: pa.ChunkedArray) -> pa.ChunkedArray:
        """A count has no fraction, so `1,200` is twelve hundred. `1.000` is refused, as it may be 1 or 1000."""
        if self._decimal_comma:
            thousands_mark = decimal_mark = "[.,]"
        else:
            thousands_mark = ","
            decimal_mark = r"\."
        is_ambiguous = compute.match_substring_regex(counts, rf"^\d{{1,3}}{decimal_mark}000$").to_numpy()
        self.require(~is_ambiguous, f"{name} could be read with decimals or with thousands; save it with neither")
        is_grouped = compute.match_substring_regex(counts, rf"^[1-9]\d{{0,2}}({thousands_mark}\d{{3}})+([.,]00?)?$")
        ungrouped = compute.replace_substring_regex(counts, rf"{thousands_mark}(\d{{3}})", r"\1")
        return compute.if_else(is_grouped, ungrouped, counts)


def _column_name(heading: str) -> str:
    """For example, `tool_calls` for " Tool Calls"."""
    name = re.sub(r"[\s-]+", "_", heading.strip().lower())
    if name == "user_id":
        return "user"
    return name


def _find_headings(path: Path) -> _Headings:
    """The headings may come after a title. They also show which separator the file uses."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _LAST_LINE_FOR_HEADINGS))
    for number, line in enumerate(lines, start=1):
        for separator in _SEPARATORS:
            (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
            if {"arm", "tool_calls"} <= set(map(_column_name, cells)):
                return _Headings(cells, number, separator)
    raise ValueError(f"it has no row of headings with {', '.join(_REQUIRED)}")


def _read_csv(path: Path, headings: _Headings) -> pa.Table:
    """The rows below the headings, with every cell as text. Empty lines are kept, so that rows map to lines."""
    positions = [str(position) for position in range(len(headings.names))]  # The names may be blank, or recur.
    table = arrow_csv.read_csv(
        path,
        arrow_csv.ReadOptions(skip_rows=headings.line, column_names=positions, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=headings.separator, ignore_empty_lines=False, invalid_row_handler=_skip_if_blank
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    )
    return table.rename_columns(headings.names)


def _skip_if_blank(row: arrow_csv.InvalidRow) -> str:
    """What Arrow is to do with a row that has too few or too many cells."""
    if row.text.strip():
        return "error"
    return "skip"
