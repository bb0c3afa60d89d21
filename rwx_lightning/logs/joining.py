"""Join calls into sessions. They wait on disk, since a session's calls may be anywhere in any file."""

import json
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from rwx_lightning.logs.consent import OPTED_OUT
from rwx_lightning.logs.threads import Conversation, gist
from rwx_lightning.sessions.calls import Call, ToolStatus, Trace, seconds
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import is_true

_TABLES = """
CREATE TABLE calls (key, time, trace, id, previous, is_summary, place, name, call);
CREATE TABLE traces (id, session, fields);
CREATE TABLE statuses (trace, call_id, is_error, time);
CREATE TABLE opt_outs (trace, session);
CREATE INDEX calls_by_id ON calls (id);
CREATE INDEX calls_by_previous ON calls (previous);
CREATE INDEX calls_by_trace ON calls (trace, is_summary);
CREATE INDEX traces_by_id ON traces (id);
CREATE INDEX statuses_by_trace ON statuses (trace);
"""
# A call belongs to its own session, or else its trace's, or that of the first call of its chain of responses.
_IN_ORDER = """
WITH RECURSIVE known (row, id, previous, key) AS MATERIALIZED (
    SELECT rowid, id, previous,
        iif(key LIKE 'id:%', key, coalesce((SELECT 'id:' || max(session) FROM traces WHERE id = trace), key))
    FROM calls AS own
    WHERE NOT (is_summary AND EXISTS (SELECT 1 FROM calls WHERE trace = own.trace AND NOT is_summary))
), chained (row, id, key, depth) AS (
    SELECT row, id, key, 0 FROM known WHERE previous IS NULL OR previous NOT IN (SELECT id FROM calls WHERE id NOT NULL)
    UNION SELECT calls.rowid, calls.id, chained.key, depth + 1 FROM calls JOIN chained ON calls.previous = chained.id
    WHERE depth < 20000
)
SELECT chained.key, row FROM chained JOIN calls ON calls.rowid = row
ORDER BY min(row) OVER (PARTITION BY chained.key), depth, time, row
"""
# An opt-out on any span holds for its trace's session, also if that trace made no call.
_OPTED_OUT_SESSIONS = """
SELECT 'id:' || session FROM opt_outs UNION SELECT 'id:' || traces.session FROM traces JOIN opt_outs ON id = trace
"""


class Joiner:
    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._database = sqlite3.connect("")  # A private temporary file, which no other process can open.
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add(self, item: Call | Trace | ToolStatus, where: str, name: str) -> None:
        if not isinstance(item, ToolStatus) and is_true(item.fields.get(OPTED_OUT)):
            trace = item.id if isinstance(item, Trace) else item.trace
            self._database.execute("INSERT INTO opt_outs VALUES (?, ?)", (trace, item.session))
        if isinstance(item, Trace):
            self._database.execute("INSERT INTO traces VALUES (?, ?, ?)", (*item[:2], json.dumps(item.fields)))
        elif isinstance(item, ToolStatus):
            self._database.execute("INSERT INTO statuses VALUES (?, ?, ?, ?)", (*item[:3], seconds(item.time)))
        else:
            # Without an id, only calls with the same user and first request can continue one another.
            opening = next((str(gist(message)) for message in item.messages if message["role"] == "user"), "")
            key = f"id:{item.session}" if item.session else f"opening:{item.fields.get('user_id')}:{opening}"
            row = key, seconds(item.time), item.trace, item.id, item.previous, item.is_summary, where, name
            self._database.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*row, pickle.dumps(item)))

    def sessions(self) -> Iterator[tuple[str, Json]]:
        """Each session after the place of its first call."""
        opted_out_keys = {key for (key,) in self._database.execute(_OPTED_OUT_SESSIONS)}
        opted_out_traces = {trace for (trace,) in self._database.execute("SELECT trace FROM opt_outs") if trace}
        for key, rows in groupby(self._database.execute(_IN_ORDER), key=lambda row: row[0]):
            conversation = Conversation(key.removeprefix("id:") if key.startswith("id:") else None, self._counts)
            for _, row in rows:
                where, name, pickled = self._database.execute(
                    "SELECT place, name, call FROM calls WHERE rowid = ?", [row]
                ).fetchone()
                call = self._with_its_trace(pickle.loads(pickled))
                if key in opted_out_keys or call.trace in opted_out_traces:
                    call.fields[OPTED_OUT] = True
                conversation.add(call, where, name)
            yield from conversation.sessions()

    def _with_its_trace(self, call: Call) -> Call:
        for (fields,) in self._database.execute("SELECT fields FROM traces WHERE id = ?", [call.trace]):
            call.fields = json.loads(fields) | call.fields
        latest = "SELECT call_id, is_error FROM statuses WHERE trace = ? AND time <= ? ORDER BY time"
        failed = dict(self._database.execute(latest, [call.trace, seconds(call.time)]))
        for message in reversed(call.messages if failed else []):  # An earlier call may have had the same id.
            if (status := failed.pop(message.get("tool_call_id"), None)) is not None:
                message.setdefault("is_error", bool(status))
        return call
