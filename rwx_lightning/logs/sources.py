"""Find log files, and stream their records: JSON Lines, JSON documents and arrays, gzipped or not, Parquet and `.eval`.

Text is UTF-8, with or without a byte-order mark. No other encoding is tried.
"""

import codecs
import glob
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.logs.eval_archives import eval_samples
from rwx_lightning.logs.json_documents import JsonDocument
from rwx_lightning.logs.parquet_rows import parquet_rows
from rwx_lightning.logs.raw import Raw

MAX_LINE_BYTES = 32 * 2**20

_BUFFER_BYTES = 2**20
_OPENING_BYTES = 2**16  # So much of a file is read to tell JSON Lines from a JSON document.
_LOG_NAME = re.compile(r"[^.].*\.((jsonl?|ndjson)(\.gz)?|parquet|traj|eval)", re.IGNORECASE)
_OBJECT_A_LINE = re.compile(rb"[^\n]*}\s*\n\s*{")  # The first line ends an object, and the next starts one.

_OpenFile = gzip.GzipFile | BinaryIO


def find_files(path: Path, key: str) -> dict[Path, str]:
    """The files that a file, folder or glob names, each with a short name that tells it from the others.

    `key` is the setting that named `path`.
    """
    if path.is_file():
        return {path: path.name}
    if path.is_dir():
        candidates = [file for file in path.rglob("*") if _is_log(file, path)]
    elif path.exists():
        raise InputError(f"{key}: {path} is a pipe or a device, and may be read more than once; save it as a file.")
    else:
        candidates = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    files = sorted(file for file in candidates if file.is_file())
    if not files:
        raise InputError(f"{key}: cannot read {path} (no log file is there); name a file, a folder or a glob.")
    root = _common_folder(files)
    return {file: file.relative_to(root).as_posix() for file in files}


def _is_log(file: Path, folder: Path) -> bool:
    """Whether a file in a folder of logs has a log's extension, and is not hidden."""
    if not _LOG_NAME.fullmatch(file.name):
        return False
    return not any(part.startswith(".") for part in file.relative_to(folder).parts)


def _common_folder(files: list[Path]) -> Path:
    folder = files[0].parent
    while not all(file.is_relative_to(folder) for file in files):
        folder = folder.parent
    return folder


def raw_records(path: Path) -> Iterator[Raw]:
    """The records of one file: its lines, its documents, the elements of its arrays, or its rows."""
    try:
        if path.name.lower().endswith(".parquet"):
            yield from parquet_rows(path)
            return
        if path.name.lower().endswith(".eval"):
            yield from eval_samples(path)
            return
        with _opened(path) as file:
            if _is_json_lines(path, file):
                yield from _lines(path, file)
            else:
                yield from JsonDocument(path, io.TextIOWrapper(file, "utf-8")).records()
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else first_line(error)
        raise InputError(f"{path}: cannot read the file ({cause}); save it again, or leave it out.") from None


def _opened(path: Path) -> _OpenFile:
    if path.name.lower().endswith(".gz"):
        return gzip.open(path)
    return path.open("rb", buffering=_BUFFER_BYTES)


def _is_json_lines(path: Path, file: _OpenFile) -> bool:
    """The start of the file decides, since people save arrays as `.jsonl` and JSON Lines as `.json`."""
    opening = file.read(_OPENING_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    file.seek(0)
    opening_line, _, _ = opening.partition(b"\n")
    is_array = opening.startswith(b"[")
    is_indented_object = opening_line.strip() == b"{"
    if is_array or is_indented_object:
        return False
    if path.name.lower().endswith((".json", ".json.gz", ".traj")):
        return bool(_OBJECT_A_LINE.match(opening))
    return True


def _lines(path: Path, file: _OpenFile) -> Iterator[Raw]:
    lines = iter(partial(file.readline, MAX_LINE_BYTES + 1), b"")  # A longer line is never held whole.
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"{path}:{number}: the line is over {MAX_LINE_BYTES >> 20} MiB; write one record a line.")
        text = line.removeprefix(codecs.BOM_UTF8).rstrip()  # Files that were concatenated each bring their mark.
        if text:
            yield Raw(number, number, text)
