"""What a format yields when a record is not a whole session: calls to the model, and facts that tie them together.

The reader collects these from all files, and joins them into sessions at the end.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rwx_lightning.sessions.schema import Json

# A field of a joined session, which counts its calls. Such a session is never joined again, whatever ids it carries.
JOINED = "joined_records"
# A format sets this field to have the reader number the sessions that share an id, instead of refusing them.
IDS_RECUR = "ids recur"
# As a call's `previous`, this stands for whichever call came before it in its session.
LATEST = "the latest call"


@dataclass
class Call:
    """One request to the model, with the history that it repeats, and the reply to it."""

    messages: list[Json]
    reply: list[Json] = field(default_factory=list)
    tools: Any = None
    fields: Json = field(default_factory=dict)  # The session's `outcome`, `user_id` and anything else.
    session: str | None = None  # Calls with the same session id are joined.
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
    """Whether a tool call failed, where a trace records that apart from the message that holds the result."""

    trace: str
    call_id: str
    is_error: bool
    time: Any


Item = Json | Call | Trace | ToolStatus  # A plain dictionary is a whole session.
