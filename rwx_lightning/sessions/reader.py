"""Stream sessions from a JSON Lines file. The first bad record stops the reader, with its `FILE:LINE`."""

import codecs
from collections.abc import Iterator
from functools import partial
from io import BufferedReader
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from rwx_lightning.errors import InputError, first_problem
from rwx_lightning.sessions.schema import Session

MAX_LINE_BYTES = 32 * 2**20


def open_sessions(path: Path) -> BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"data.path: cannot read {path} ({error.strerror}); name a JSON Lines file.") from None


def read_sessions(path: Path) -> Iterator[tuple[str, Session]]:
    """Yield each session after its `FILE:LINE`. Every session has an id, and no two have the same."""
    first_seen: dict[str, int] = {}
    with open_sessions(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), start=1):
            where = f"{path}:{number}"
            if len(line) > MAX_LINE_BYTES:
                raise InputError(f"{where}: the line is over {MAX_LINE_BYTES >> 20} MiB; write one session a line.")
            if not (line := line.removeprefix(codecs.BOM_UTF8).rstrip()):
                continue
            session = _parse(line, where)
            session.id = session.id or f"{path.name}:{number}"
            if (first := first_seen.setdefault(session.id, number)) != number:
                raise InputError(f"{where}: duplicate id {session.id[:80]!r}, first on line {first}; make ids unique.")
            yield where, session


def _parse(line: bytes, where: str) -> Session:
    try:
        record = from_json(line)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InputError(f"{where}: the JSON is nested over 200 levels deep; flatten it.") from None
        cause = str(error).replace("line 1 column", "column")
        raise InputError(f"{where}: not valid JSON ({cause}); write one whole session a line, in UTF-8.") from None
    if not isinstance(record, dict):
        raise InputError(f"{where}: not a JSON object; write one session a line, with no array around them.")
    try:
        return Session.model_validate(record)
    except ValidationError as error:
        key, cause = first_problem(error)
        raise InputError(f"{where}: {key}: {cause}.") from None
