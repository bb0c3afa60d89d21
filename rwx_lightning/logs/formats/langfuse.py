"""Langfuse traces and observations, as its UI, its API and its table exports write them."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.traces.spans import Span, read_spans
from rwx_lightning.logs.unread import Unread
from rwx_lightning.logs.untrained import ending_of
from rwx_lightning.sessions.calls import Item, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded, take


def matches(record: Json) -> bool:
    if "messages" in record:
        return False
    page = record.get("data")  # The API lists traces or observations here.
    if isinstance(page, list) and page:
        return isinstance(page[0], dict) and matches(page[0])
    is_trace_row = "timestamp" in record and ("projectId" in record or "bookmarked" in record)
    return "observations" in record or is_trace_row or _is_observation(record)


def _is_observation(record: Json) -> bool:
    return str(record.get("type")).isupper() and ("traceId" in record or "trace_id" in record)


def read(record: Json) -> Iterator[Item | Unread]:
    spans: list[Span] = []
    for row in record.get("data", [record]):
        if _is_observation(row):
            yield from _add_observation(spans, row, take(row, "traceId", "trace_id"))
        else:
            yield from _add_trace(spans, row)
    yield from read_spans(spans)


def _add_trace(spans: list[Span], record: Json) -> Iterator[Trace]:
    """Add the trace's spans to the list, and yield what is known of its session."""
    trace = record.get("trace", record)
    observations = take(record, "observations") or take(trace, "observations") or []
    for observation in observations:
        if isinstance(observation, dict):  # A list of traces has only the ids of their observations.
            yield from _add_observation(spans, observation, trace["id"])

    request = decoded(take(trace, "input"))
    if _holds_messages(request):
        output = decoded(take(trace, "output"))  # The UI exports it as JSON, even if it is plain text.
        spans.append(Span(trace["id"], time=trace.get("timestamp"), is_summary=True, input=request, output=output))

    fields = {key: decoded(trace[key]) for key in ("name", "tags", "metadata", "scores") if trace.get(key)}
    if opts_out(record):
        fields[OPTED_OUT] = True
    _move_user(trace, fields)
    yield Trace(trace["id"], take(trace, "sessionId", "session_id"), fields)


def _move_user(row: Json, fields: Json) -> None:
    user = take(row, "userId", "user_id")
    if user:
        fields["user_id"] = user


def _holds_messages(request: Any) -> bool:
    messages = request.get("messages") if isinstance(request, dict) else request
    return isinstance(messages, list) and all(isinstance(message, dict) and "role" in message for message in messages)


def _add_observation(spans: list[Span], observation: Json, trace_id: str) -> Iterator[Trace]:
    """Any observation can opt out, but only a generation is a call to the model."""
    session = take(observation, "sessionId", "session_id")
    if opts_out(observation):
        yield Trace(trace_id, session, {OPTED_OUT: True})
    metadata = _object(observation.get("metadata"))
    has_failed = observation.get("level") == "ERROR"
    span = Span(
        trace=trace_id,
        id=observation.get("id"),
        parent=take(observation, "parentObservationId", "parent_observation_id"),
        time=take(observation, "startTime", "start_time"),
        session=session,
        has_failed=has_failed or None,
        attributes=_object(metadata.get("attributes")),  # Those of the OpenTelemetry span that it was made from.
        may_be_call=observation.get("type") == "GENERATION",
        input=observation.get("input"),
        output=None if has_failed else observation.get("output"),  # Or else it is the error's text.
        parameters=_object(take(observation, "modelParameters", "model_parameters")),
        usage=decoded(take(observation, "usageDetails", "usage_details", "usage")),
        ending=ending_of({"metadata": metadata}),
    )
    if isinstance(metadata.get("tools"), list):
        span.parameters.setdefault("tools", metadata["tools"])
    if observation.get("model"):
        span.fields["model"] = observation["model"]
    _move_user(observation, span.fields)
    spans.append(span)


def _object(logged: Any) -> Json:
    value = decoded(logged)
    return value if isinstance(value, dict) else {}
