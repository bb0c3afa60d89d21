"""What a format yields when a record is not a whole session: calls to the model, and facts that tie them together."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError

JOINED = "joined_records"  # Marks a session as final, whatever ids it carries.
IDS_RECUR = "ids recur"  # A key for the reader: number the sessions that share this id, instead of refusing them.
LATEST = "the latest call"  # As a call's `previous`: whichever came before it in its session.


@dataclass
class Call:
    """One request, with the history that it repeats, and the reply to it."""

    messages: list[Json]
    reply: list[Json] = field(default_factory=list)
    tools: Any = None
    fields: Json = field(default_factory=dict)  # Of the session: `outcome`, `user_id` and anything else.
    session: str | None = None
    time: Any = None  # ISO 8601, or since 1970 in any unit from seconds to nanoseconds.
    trace: str | None = None
    id: str | None = None
    previous: str | None = None  # The `id` of a call whose history the server kept, and `messages` continues.
    is_summary: bool = False  # A trace's own input and output. It counts only if the trace has no other call.


class Trace(NamedTuple):
    """What is known of all the calls of a trace, perhaps from another record than theirs."""

    id: str
    session: str | None
    fields: Json


class ToolStatus(NamedTuple):
    trace: str
    call_id: str
    is_error: bool
    time: Any


Item = Json | Call | Trace | ToolStatus


def seconds(time: Any) -> float:
    if time is None:
        return 0.0
    try:
        if isinstance(time, str) and not re.fullmatch(r"[\d.]+", time):
            moment = datetime.fromisoformat(time.removesuffix(" UTC"))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        number = float(time)
    except (TypeError, ValueError):
        raise RecordError("the time is neither ISO 8601 nor a number") from None
    return next((number / unit for unit in (1, 1e3, 1e6) if number / unit < 1e11), number / 1e9)
