"""A record as it was in its file."""

from typing import Any, NamedTuple

from pydantic_core import from_json

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError


class Raw(NamedTuple):
    """A record before it is parsed, so that a bad one can be set aside as it was."""

    line: int  # In Parquet, this is the row.
    number: int  # It is unique in the file, also where a whole array is on one line.
    text: bytes
    array_line: int = 0  # Where the array that holds the record starts, or 0 if it is in none.
    is_table_row: bool = False

    def parse(self) -> Any:
        try:
            return from_json(self.text)
        except ValueError as error:
            if "recursion limit" in str(error):
                raise RecordError("the JSON is nested over 200 levels deep; flatten it") from None
            cause = str(error).replace("line 1 column", "column")
            raise RecordError(f"not valid JSON ({cause}); write one whole record a line, in UTF-8") from None

    def object_or_empty(self) -> Json:
        """For a look ahead: a bad record is empty here, and is reported when the reader comes to it."""
        try:
            record = self.parse()
        except RecordError:
            return {}
        if isinstance(record, dict):
            return record
        return {}
