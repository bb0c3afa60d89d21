"""Find log files, and stream their records: JSON Lines, JSON documents and arrays, gzipped or not, and Parquet."""

import codecs
import glob
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_jsonable_python

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.sessions.values import RecordError

MAX_LINE_BYTES = 32 * 2**20
MAX_DOCUMENT_CHARACTERS = 256 * 2**20  # One value of a JSON file: a whole tau2 result, say.

_LOG_NAME = re.compile(r"[^.].*\.((jsonl?|ndjson)(\.gz)?|parquet)", re.IGNORECASE)
_SPACE = re.compile(r"[\s\ufeff]*")


class Raw(NamedTuple):
    """A record before it is parsed, so that a bad one can be set aside as it was."""

    line: int  # In Parquet, the row.
    label: str  # Unique in the file, also when an array has one line.
    text: bytes
    array: int = 0  # The line of the array that it is an element of.
    is_table_row: bool = False

    def parse(self) -> Any:
        try:
            return from_json(self.text)
        except ValueError as error:
            if "recursion limit" in str(error):
                raise RecordError("the JSON is nested over 200 levels deep; flatten it") from None
            cause = str(error).replace("line 1 column", "column")
            raise RecordError(f"not valid JSON ({cause}); write one whole record a line, in UTF-8") from None


def find_files(path: Path, key: str) -> dict[Path, str]:
    """The files that a file, folder or glob names, each with a short name that tells it from the others."""
    if path.is_dir():
        found = [file for file in path.rglob("*") if _LOG_NAME.fullmatch(file.name)]
        found = [file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts)]
    elif path.exists():
        if not path.is_file():
            raise InputError(f"{key}: {path} is a pipe or a device, and may be read more than once; save it as a file.")
        return {path: path.name}
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not (files := sorted(file for file in found if file.is_file())):
        raise InputError(f"{key}: cannot read {path} (no log file is there); name a file, a folder or a glob.")
    root = next(parent for parent in files[0].parents if all(file.is_relative_to(parent) for file in files))
    return {file: file.relative_to(root).as_posix() for file in files}


def raw_records(path: Path) -> Iterator[Raw]:
    name = path.name.lower()
    try:
        if name.endswith(".parquet"):
            yield from _rows(path)
            return
        with gzip.open(path) if name.endswith(".gz") else path.open("rb", buffering=2**20) as file:
            start = file.read(2**16).removeprefix(codecs.BOM_UTF8).lstrip()
            file.seek(0)
            is_document = start.startswith(b"[") or start.partition(b"\n")[0].strip() == b"{"
            if is_document or (
                name.removesuffix(".gz").endswith(".json") and not re.match(rb"[^\n]*}\s*\n\s*{", start)
            ):
                yield from _Document(path, io.TextIOWrapper(file, "utf-8")).values()
            else:
                yield from _lines(path, file)
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else first_line(error)
        raise InputError(f"{path}: cannot read the file ({cause}); save it again, or leave it out.") from None


def _lines(path: Path, file: Any) -> Iterator[Raw]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), start=1):
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"{path}:{number}: the line is over {MAX_LINE_BYTES >> 20} MiB; write one record a line.")
        if line := line.removeprefix(codecs.BOM_UTF8).rstrip():
            yield Raw(number, f":{number}", line)


class _Document:
    """The values of a JSON file or, for an array, its elements, with no more than one of them in memory."""

    def __init__(self, path: Path, file: io.TextIOWrapper) -> None:
        self._path, self._file = path, file
        self._text, self._at, self._line = "", 0, 1
        self._numbers = count(1)

    def values(self) -> Iterator[Raw]:
        while letter := self._peek():
            if letter != "[":
                yield self._value()
                continue
            self._at, array = self._at + 1, self._line
            while self._peek() != "]":
                yield self._value()._replace(array=array)
                if (letter := self._peek()) not in (",", "]"):
                    raise self._fault("not valid JSON (the array is cut off, or lacks a comma)")
                self._at += letter == ","
            self._at += 1

    def _fault(self, cause: str, more_lines: int = 0) -> InputError:
        return InputError(f"{self._path}:{self._line + more_lines}: {cause}; repair the file.")

    def _read_more(self) -> bool:
        if (held := len(self._text) - self._at) > MAX_DOCUMENT_CHARACTERS:
            raise InputError(f"{self._path}:{self._line}: the record is over {MAX_DOCUMENT_CHARACTERS >> 20} MiB.")
        more = self._file.read(min(max(2**20, 3 * held), MAX_DOCUMENT_CHARACTERS + 1 - held))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self._line, self._at = self._line + self._text.count("\n", self._at, to), to

    def _peek(self) -> str:
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Raw:
        while True:
            try:
                _, end = json.JSONDecoder(parse_int=str).raw_decode(self._text, self._at)
            except RecursionError:
                raise self._fault("the JSON is nested over 200 levels deep") from None
            except json.JSONDecodeError as error:
                may_go_on = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated string")
                lines = self._text.count("\n", self._at, error.pos)
                if not (may_go_on and self._read_more()):
                    raise self._fault(f"not valid JSON ({error.msg})", lines) from None
            else:
                raw = Raw(self._line, f":{next(self._numbers)}", self._text[self._at : end].encode())
                self._advance(end)
                return raw


def _rows(path: Path) -> Iterator[Raw]:
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(path)
        row_type = pyarrow.struct(table.schema_arrow)
        rows = (row for batch in table.iter_batches(64) for row in batch.to_pylist(maps_as_pydicts="lossy"))
        for number, row in enumerate(rows, 1):
            record = to_jsonable_python(_as_logged(row, row_type), bytes_mode="base64")
            yield Raw(number, f":{number}", json.dumps(record).encode(), is_table_row=True)
    except pyarrow.ArrowException as error:
        raise OSError(first_line(error)) from None


def _as_logged(value: Any, arrow_type: Any) -> Any:
    """Parquet gives each struct the keys of all, as null. `datasets` stores objects whose keys vary as JSON text."""
    if isinstance(value, dict):
        is_map = hasattr(arrow_type, "item_type")
        return {
            key: _as_logged(item, arrow_type.item_type if is_map else arrow_type.field(key).type)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [_as_logged(item, getattr(arrow_type, "value_type", None)) for item in value]
    if isinstance(value, str) and getattr(arrow_type, "extension_name", None) == "arrow.json":
        with suppress(ValueError):
            return from_json(value)
    return value
