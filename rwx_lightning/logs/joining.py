"""Collect the calls of each conversation, in order. They wait on disk, since they may be anywhere in any file."""

import json
import pickle
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT
from rwx_lightning.logs.threads import Conversation, asker_of, gist
from rwx_lightning.sessions.calls import Call, ToolStatus, Trace
from rwx_lightning.sessions.schema import MAX_MESSAGES, PROMPT_ROLES, Json
from rwx_lightning.sessions.values import RecordError, is_true

_BY_ID = "id:"  # A conversation's key starts so if the rest is a session id.
_LATEST_SECOND = 1e11  # This is in the year 5138, so a greater time is in a smaller unit.

_TABLES = """
CREATE TABLE calls (key, time, trace, id, previous, is_summary, starts_with_result, place, default_id, call);
CREATE TABLE traces (id, session, fields);
CREATE TABLE statuses (trace, call_id, is_error, time);
CREATE TABLE opt_outs (trace, session);
CREATE INDEX calls_by_id ON calls (id);
CREATE INDEX calls_by_previous ON calls (previous);
CREATE INDEX calls_by_trace ON calls (trace, is_summary, starts_with_result, time);
CREATE INDEX traces_by_id ON traces (id);
CREATE INDEX statuses_by_trace ON statuses (trace);
"""
# A call that starts with a tool's result has no opening to be known by. It goes with the call before it in its trace.
_KEY_RESULTS = """
UPDATE calls SET key = coalesce((
    SELECT key FROM calls AS earlier
    WHERE earlier.trace = calls.trace AND is_summary = 0 AND starts_with_result = 0 AND earlier.time <= calls.time
    ORDER BY earlier.time DESC LIMIT 1
), key)
WHERE starts_with_result
"""
_CALLS_IN_ORDER = f"""
WITH RECURSIVE
-- A call belongs to its own session, or else to its trace's. A summary counts only if its trace has no other call.
keyed (row, id, previous, key) AS MATERIALIZED (
    SELECT rowid, id, previous,
        iif(key LIKE '{_BY_ID}%', key, coalesce((SELECT '{_BY_ID}' || max(session) FROM traces WHERE id = trace), key))
    FROM calls AS this_call
    WHERE NOT (is_summary AND EXISTS (SELECT 1 FROM calls WHERE trace = this_call.trace AND NOT is_summary))
),
-- A call that continues another's response belongs where the first call of that chain does.
chained (row, id, key, depth) AS (
    SELECT row, id, key, 0 FROM keyed WHERE previous IS NULL OR previous NOT IN (SELECT id FROM calls WHERE id NOT NULL)
    UNION SELECT calls.rowid, calls.id, chained.key, depth + 1 FROM calls JOIN chained ON calls.previous = chained.id
    WHERE depth < {MAX_MESSAGES}
)
-- Conversations come in the order in which they were first read.
SELECT chained.key, row FROM chained JOIN calls ON calls.rowid = row
ORDER BY min(row) OVER (PARTITION BY chained.key), depth, time, row
"""
# An opt-out on any span holds for its trace's session, also if that trace made no call.
_OPTED_OUT_KEYS = f"""
SELECT '{_BY_ID}' || session FROM opt_outs
UNION SELECT '{_BY_ID}' || traces.session FROM traces JOIN opt_outs ON id = trace
"""


class Joiner:
    """Takes calls, traces and tool statuses in any order, and at the end gives the sessions that they make."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._database = sqlite3.connect("")  # A private temporary file, which no other process can open.
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add(self, item: Call | Trace | ToolStatus, where: str, default_id: str) -> None:
        """`default_id` names a session that starts with this call and has no id of its own."""
        if isinstance(item, ToolStatus):
            status = item.trace, item.call_id, item.is_error, _seconds(item.time)
            self._database.execute("INSERT INTO statuses VALUES (?, ?, ?, ?)", status)
        elif isinstance(item, Trace):
            self._note_opt_out(item.fields, item.id, item.session)
            trace = item.id, item.session, json.dumps(item.fields)
            self._database.execute("INSERT INTO traces VALUES (?, ?, ?)", trace)
        else:
            self._note_opt_out(item.fields, item.trace, item.session)
            result = _opening_result(item)
            if result:
                item.previous = asker_of(item.trace, result.get("tool_call_id"))
            order = _conversation_key(item), _seconds(item.time), item.trace, item.id, item.previous, item.is_summary
            call = *order, bool(result), where, default_id, pickle.dumps(item)
            self._database.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", call)

    def _note_opt_out(self, fields: Json, trace: str | None, session: str | None) -> None:
        if is_true(fields.get(OPTED_OUT)):
            self._database.execute("INSERT INTO opt_outs VALUES (?, ?)", (trace, session))

    def sessions(self) -> Iterator[tuple[str, Json]]:
        """Each session after the `FILE:LINE` of its first call."""
        self._database.execute(_KEY_RESULTS)
        opted_out_keys = {key for (key,) in self._database.execute(_OPTED_OUT_KEYS)}
        opted_out_traces = {trace for (trace,) in self._database.execute("SELECT trace FROM opt_outs") if trace}
        for key, rows in groupby(self._database.execute(_CALLS_IN_ORDER), key=itemgetter(0)):
            session_id = key.removeprefix(_BY_ID) if key.startswith(_BY_ID) else None
            conversation = Conversation(session_id, self._counts)
            for _, row in rows:
                stored = self._database.execute("SELECT place, default_id, call FROM calls WHERE rowid = ?", [row])
                where, default_id, pickled_call = stored.fetchone()
                call = pickle.loads(pickled_call)
                self._add_trace_fields(call)
                self._add_tool_statuses(call)
                if key in opted_out_keys or call.trace in opted_out_traces:
                    call.fields[OPTED_OUT] = True
                conversation.add(call, where, default_id)
            yield from conversation.sessions()

    def _add_trace_fields(self, call: Call) -> None:
        for (fields,) in self._database.execute("SELECT fields FROM traces WHERE id = ?", [call.trace]):
            call.fields = json.loads(fields) | call.fields

    def _add_tool_statuses(self, call: Call) -> None:
        """Tool call ids recur, so the latest status with an id goes to the last result with it."""
        statuses_so_far = "SELECT call_id, is_error FROM statuses WHERE trace = ? AND time <= ? ORDER BY time"
        latest_statuses = dict(self._database.execute(statuses_so_far, [call.trace, _seconds(call.time)]))
        if not latest_statuses:
            return
        for message in reversed(call.messages):
            is_error = latest_statuses.pop(message.get("tool_call_id"), None)
            if is_error is not None:
                message.setdefault("is_error", bool(is_error))


def _opening_result(call: Call) -> Json | None:
    """The tool's result with which a traced call starts, because its server kept the history."""
    if call.previous or not call.trace:
        return None
    for message in call.messages:
        if message["role"] not in PROMPT_ROLES:
            return message if message["role"] == "tool" else None
    return None


def _conversation_key(call: Call) -> str:
    """Without a session id, only calls with the same user and the same first request can continue one another."""
    if call.session:
        return f"{_BY_ID}{call.session}"
    opening = f"opening:{call.fields.get('user_id')}:"
    for message in call.messages:
        if message["role"] == "user":
            return f"{opening}{gist(message)}"
    return opening


def _seconds(time: Any) -> float:
    """A logged time as seconds since 1970. A date with no zone is in UTC, and a number's size tells its unit."""
    if time is None:
        return 0.0
    try:
        if isinstance(time, str) and not re.fullmatch(r"[\d.]+", time):
            moment = datetime.fromisoformat(time.removesuffix(" UTC"))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        number = float(time)
    except (TypeError, ValueError):
        raise RecordError("the time is neither ISO 8601 nor a number") from None
    for units_a_second in (1, 1e3, 1e6):
        if number / units_a_second < _LATEST_SECOND:
            return number / units_a_second
    return number / 1e9
