"""What a format yields for a piece of a record that it cannot read, so that the rest of the record is not lost."""

from typing import Any, NamedTuple


class Unread(NamedTuple):
    """A call or an event in an unknown shape. The reader counts it by its reason, and writes it to `bad_records`."""

    reason: str  # It quotes nothing from the log.
    logged: Any
