"""Our sessions, OpenAI chat and fine-tuning files, and logged bodies of the OpenAI, Anthropic and Gemini APIs."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.providers.bodies import call_of
from rwx_lightning.logs.record_fields import session_id, time_of
from rwx_lightning.sessions.calls import JOINED, Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, decoded, take

_REQUEST_KEYS = ("request", "request_body", "body")
_RESPONSE_KEYS = ("choices", "output", "usage", "id", "incomplete_details")
# The body of any API's response has one of these.
_REPLY_KEYS = {"choices", "output", "candidates", "generations", "role", "content", "error"}


def matches(record: Json) -> bool:
    return any(key in record for key in ("messages", "input", "items", "contents", *_REQUEST_KEYS))


def read(record: Json) -> Iterator[Item]:
    """Yield the record as a call if other records may continue it, and otherwise as a whole session."""
    if JOINED in record:
        yield record
        return
    request_body = None
    if "messages" not in record:
        request_body = decoded(take(record, *_REQUEST_KEYS))
    if request_body is not None:
        record = request_body.get("body", request_body) | record
        is_request = True
    else:
        is_request = "model" in record and "id" not in record and bool(time_of(record))

    response = _take_response(record, is_request or bool(session_id(record)))
    has_response_fields = "choices" in record or ("output" in record and "messages" not in record)
    if response is None and has_response_fields:
        response = {key: record.pop(key) for key in _RESPONSE_KEYS if key in record}

    call = call_of(record, response)
    is_labelled_session = "id" in call.fields and "outcome" in call.fields
    may_be_continued = (call.session or is_request) and not is_labelled_session
    if response is not None or call.previous or may_be_continued:
        yield call
    else:
        yield call.fields | {"messages": call.messages, "tools": call.tools}


def _take_response(record: Json, is_request: bool) -> Any:
    """Remove and return the response's body. In a record that is no request, a field `response` may be anything."""
    key = "response_body" if "response_body" in record else "response"
    logged = record.get(key)
    body = decoded(logged)
    if isinstance(body, dict):
        body = decoded(body.get("body", body))
    if isinstance(body, dict) and body.keys() & _REPLY_KEYS:
        del record[key]
        return body

    if not (is_request and body) or _has_error_status(record) or _has_error_status(logged):
        return None
    if not isinstance(logged, str) or logged.startswith(("data:", "event:")):
        raise RecordError(f"`{key}` is not a reply of a known API; log a stream's assembled response")
    del record[key]
    return {"content": logged}  # Only the reply's text was logged.


def _has_error_status(fields: Any) -> bool:
    """Whether there is an HTTP status of 4xx or 5xx."""
    if not isinstance(fields, dict):
        return False
    return any(str(fields.get(key)).startswith(("4", "5")) for key in ("status_code", "status"))
