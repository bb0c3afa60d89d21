"""LiteLLM's standard logging payloads, and the rows of its proxy's spend logs. `api` reads the bodies in them."""

import re
from collections.abc import Iterator

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.formats import api
from rwx_lightning.logs.record_fields import session_id
from rwx_lightning.logs.unread import Unread
from rwx_lightning.sessions.calls import JOINED, Item, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_text, decoded, take

_CHAT_CALL = re.compile(r"completion|responses|messages|generate_content|^$")  # A failed call may have no type.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_REASONS_BY_MARK = {
    "redacted-by-litellm": "LiteLLM redacted the messages",
    "litellm_truncated": "LiteLLM cut the messages short",
}
_BODY_KEYS = (
    *("messages", "input", "contents", "system", "instructions", "systemInstruction", "tools", "functions"),
    *("previous_response_id", "conversation"),
)


def matches(record: Json) -> bool:
    return "call_type" in record and "response" in record and JOINED not in record


def read(record: Json) -> Iterator[Item | Unread]:
    if "request_id" in record and "spend" in record:
        _rewrite_spend_log(record)
    messages = decoded(record.get("messages"))
    if isinstance(messages, str):
        record["messages"] = [{"role": "user", "content": messages}]
    if "responses" in (record["call_type"] or "") and messages:
        record["input"] = record.pop("messages")

    reason = _why_unreadable(record)
    if reason is None:
        yield from api.read(record)
        return
    yield Unread(reason, record)
    session = session_id(record)
    if session and opts_out(record):  # That still holds for the session's other calls.
        yield Trace(session, session, {OPTED_OUT: True})


def _why_unreadable(record: Json) -> str | None:
    if not _CHAT_CALL.search(record["call_type"] or ""):
        return "the call is not a chat"
    request = [record[key] for key in ("messages", "input", "contents") if record.get(key)]
    if not request:
        return "the input was not logged"
    said = as_text([request, record["response"]])
    for mark, reason in _REASONS_BY_MARK.items():
        if mark in said:
            return reason
    return None


def _rewrite_spend_log(row: Json) -> None:
    """Give a row the fields of a logging payload."""
    request = decoded(take(row, "proxy_server_request")) or {}
    body = request.get("body", request)
    if not decoded(row.get("messages")):
        row.pop("messages", None)
    row.update({key: body[key] for key in _BODY_KEYS if body.get(key)})
    if opts_out(body):
        row[OPTED_OUT] = True
    if row.get("end_user"):  # `user` is whoever owns the API key.
        row["user_id"] = row["end_user"]
    # Unless the client names a session, the proxy makes up a UUID for each request.
    if _UUID.fullmatch(str(row.get("session_id"))):
        row["litellm_session_id"] = row.pop("session_id")
