"""Stream the records of a JSON file that is not JSON Lines, with one of them in memory at a time.

ijson would not do: it gives neither a record's line nor its text, which errors and `bad_records` need, and it refuses
the NaN that Python's own `json` writes into logs.
"""

import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TextIO

from rwx_lightning.errors import InputError
from rwx_lightning.logs.raw import Raw

MAX_DOCUMENT_CHARACTERS = 256 * 2**20  # One value of a JSON file: a whole tau2 result, say.

_SHORTEST_READ = 2**20
_GROWTH = 3  # A value that does not fit is scanned again from its start, so each read is this many times what is held.
_LONGEST_TOKEN = 16  # An error so near the end of the buffer may be only a token cut in two, such as `-Infin`.
_SPACE = re.compile(r"[\s\ufeff]*")  # Each of several concatenated documents may start with a byte-order mark.
_SCANNER = json.JSONDecoder(parse_int=str)  # It only finds where a value ends, and `int` refuses very long numbers.


class JsonDocument:
    """A file of JSON values, one after another. Each is a record, except that an array holds one in each element."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path = path
        self._file = file
        self._buffer = ""
        self._position = 0  # The next character of the buffer to read.
        self._line = 1  # The line of the file that this character is on.
        self._record_numbers = count(1)

    def records(self) -> Iterator[Raw]:
        while character := self._peek():
            if character == "[":
                yield from self._elements()
            else:
                yield self._record()

    def _elements(self) -> Iterator[Raw]:
        array_line = self._line
        self._position += len("[")
        while self._peek() != "]":
            yield self._record(array_line)
            separator = self._peek()
            if separator == ",":
                self._position += len(",")
            elif separator != "]":
                raise self._broken(self._line, "not valid JSON (the array is cut off, or lacks a comma)")
        self._position += len("]")

    def _record(self, array_line: int = 0) -> Raw:
        end = self._end_of_value()
        text = self._buffer[self._position : end].encode()
        record = Raw(self._line, next(self._record_numbers), text, array_line)
        self._advance(end)
        return record

    def _end_of_value(self) -> int:
        """Read on until the buffer holds the whole of the next value, and return where it ends."""
        while True:
            try:
                _, end = _SCANNER.raw_decode(self._buffer, self._position)
                return end
            except RecursionError:
                raise self._broken(self._line, "the JSON is nested over 200 levels deep") from None
            except json.JSONDecodeError as error:
                error_line = self._line_at(error.pos)
                is_near_the_end = error.pos > len(self._buffer) - _LONGEST_TOKEN
                may_go_on = is_near_the_end or error.msg.startswith("Unterminated string")
                if not (may_go_on and self._read_more()):
                    raise self._broken(error_line, f"not valid JSON ({error.msg})") from None

    def _peek(self) -> str:
        """Skip white space, and return the next character without taking it. At the end of the file, it is empty."""
        while True:
            space = _SPACE.match(self._buffer, self._position)
            assert space  # The pattern also matches an empty text.
            self._advance(space.end())
            if self._position < len(self._buffer):
                return self._buffer[self._position]
            if not self._read_more():
                return ""

    def _read_more(self) -> bool:
        """Drop what has been read from the buffer, and extend it. Returns False at the end of the file."""
        held = len(self._buffer) - self._position
        if held > MAX_DOCUMENT_CHARACTERS:
            raise InputError(f"{self._path}:{self._line}: the record is over {MAX_DOCUMENT_CHARACTERS >> 20} MiB.")
        wanted = max(_SHORTEST_READ, _GROWTH * held)
        allowed = MAX_DOCUMENT_CHARACTERS + 1 - held
        more = self._file.read(min(wanted, allowed))
        self._buffer = self._buffer[self._position :] + more
        self._position = 0
        return bool(more)

    def _line_at(self, position: int) -> int:
        return self._line + self._buffer.count("\n", self._position, position)

    def _advance(self, position: int) -> None:
        self._line = self._line_at(position)
        self._position = position

    def _broken(self, line: int, cause: str) -> InputError:
        return InputError(f"{self._path}:{line}: {cause}; repair the file.")
