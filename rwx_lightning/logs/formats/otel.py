"""OpenTelemetry and OpenInference spans, exported as OTLP JSON, by Jaeger, Tempo or Phoenix, or one span a record."""

import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.traces import conventions
from rwx_lightning.logs.traces.spans import Span, read_spans
from rwx_lightning.logs.unread import Unread
from rwx_lightning.sessions.calls import Item, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded, take

_SESSION_KEYS = (
    *("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id"),
    *("ai.telemetry.metadata.sessionId", "gcp.vertex.agent.session_id"),
)
_USER_KEY = re.compile(r"(end)?user\.id|.*\.user([_.]id|Id)")
_COLUMN = "attributes."
_NESTED_KEY = re.compile(r"(llm|openinference|input|output|session|user|tool|tool_call)(\.|$)")
_LIST_KEYS = ("llm.input_messages", "llm.output_messages", "llm.tools")  # A table may hold these as JSON text.
_WHOLE_VALUES = (".value", ".json_schema", "parameters", ".arguments", ".content")  # These hold JSON of their own.
# The keys under which each level of an export lists the next, down to the spans.
_NESTING_KEYS = (
    *("data", "resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans"),
    *("resource_spans", "scope_spans"),
)
_STATUS_OK = "1"
_STATUS_ERROR = "2"


def matches(record: Json) -> bool:
    if "messages" in record:
        return False
    export = record
    if isinstance(record.get("data"), list) and record["data"]:  # Jaeger lists traces here, and Phoenix spans.
        export = record["data"][0]
    if not isinstance(export, dict):
        return False
    has_trace = any(key in export for key in ("traceId", "trace_id", "context"))
    if ("attributes" in export and has_trace) or "context.trace_id" in export:
        return True
    return any(key in export for key in ("resourceSpans", "resource_spans", "batches", "spans"))


def read(record: Json) -> Iterator[Item | Unread]:
    announced = set()  # Most spans of a trace repeat its session and its user.
    spans = []
    for logged, resource_attributes in _spans(record, {}):
        span = _span(logged, resource_attributes)
        spans.append(span)
        user = _user_of(span.attributes)
        if (span.session or user) and (span.trace, span.session, user) not in announced:
            announced.add((span.trace, span.session, user))
            yield Trace(span.trace, span.session, {"user_id": user} if user else {})
        if opts_out([logged, span.attributes]):
            yield Trace(span.trace, span.session, {OPTED_OUT: True})
    yield from read_spans(spans)


def _span(logged: Json, resource_attributes: Json) -> Span:
    # A table of Phoenix's has a column for each attribute, and for each id.
    columns = {key.removeprefix(_COLUMN): logged.pop(key) for key in list(logged) if key.startswith(_COLUMN)}
    attributes = resource_attributes | _dotted(_attributes(take(logged, "attributes", "tags")) | columns)
    if logged.get("span_kind"):
        attributes.setdefault("openinference.span.kind", logged["span_kind"])
    context = logged.get("context") or {}
    span = Span(
        trace=take(logged, "traceId", "traceID", "trace_id", "context.trace_id") or context["trace_id"],
        id=take(logged, "spanId", "spanID", "span_id", "context.span_id") or context.get("span_id"),
        parent=_parent_of(logged),
        time=take(logged, "startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time"),
        session=_session_of(attributes),
        has_failed=_failed(logged, attributes),
        attributes=attributes,
        parameters=decoded(attributes.get("llm.invocation_parameters")) or {},
    )
    events = []
    for event in decoded(logged.get("events")) or []:  # Some instrumentations log the messages on events.
        event_attributes = _attributes(event.get("attributes"))
        attributes.update(event_attributes)
        events.append({"event.name": event.get("name")} | event_attributes)
    if events:
        attributes.setdefault(conventions.EVENTS, events)
    return span


def _parent_of(logged: Json) -> str | None:
    reference, *_ = logged.get("references") or [{}]  # Jaeger's.
    return take(logged, "parentSpanId", "parent_span_id", "parent_id") or reference.get("spanID")


def _dotted(attributes: Json) -> Json:
    """Phoenix nests the attributes of OpenInference, where an exporter writes `llm.input_messages.0.message.role`."""
    dotted: Json = {}
    for key, value in attributes.items():
        if key in _LIST_KEYS:
            value = decoded(value)
        is_nested = isinstance(value, dict | list) and _NESTED_KEY.match(key) and not key.endswith(_WHOLE_VALUES)
        if is_nested:
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            dotted |= _dotted({f"{key}.{name}": inner for name, inner in entries})
        elif value is not None:
            dotted[key] = value
    return dotted


def _spans(node: Json, inherited: Json) -> Iterator[tuple[Json, Json]]:
    """Each span under a node of the export, with its resource's attributes."""
    resource = node.get("resource") or {}
    inherited = inherited | _attributes(resource.get("attributes"))
    for key in _NESTING_KEYS:
        if key in node:
            for child in node[key] or []:
                yield from _spans(child, inherited)
            return
    if "attributes" in node or "tags" in node or "context.trace_id" in node:
        yield node, inherited


def _attributes(logged: Any) -> Json:
    """Attributes as one object. OTLP and Jaeger list them as `{"key": ..., "value": ...}`."""
    logged = decoded(logged)
    if not isinstance(logged, list):
        return logged or {}
    return {entry["key"]: _value(entry.get("value")) for entry in logged}


def _value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type, such as `{"intValue": "6"}`."""
    if not (isinstance(value, dict) and value):
        return value
    kind, inner = next(iter(value.items()))
    if kind.startswith("array"):
        return [_value(item) for item in inner.get("values", [])]
    if kind.startswith("kvlist"):
        return _attributes(inner.get("values", []))
    if kind.startswith("int") and str(inner).lstrip("-").isdigit():
        return int(inner)
    return inner


def _session_of(attributes: Json) -> str | None:
    for key in _SESSION_KEYS:
        if attributes.get(key) and attributes[key] != conventions.previous_response(attributes):
            return str(attributes[key])
    return None


def _user_of(attributes: Json) -> str | None:
    for key, value in attributes.items():
        if value and _USER_KEY.fullmatch(key):
            return str(value)
    return None


def _failed(span: Json, attributes: Json) -> bool | None:
    """Whether the span failed, or None if its status is unset."""
    status = span.get("status") or {}
    logged_code = take(status, "code", "status_code") or span.get("status_code") or attributes.get("otel.status_code")
    code = str(logged_code).upper()
    if code == _STATUS_ERROR or code.endswith("ERROR") or attributes.get("error.type"):
        return True
    if code == _STATUS_OK or code.endswith("OK"):
        return False
    return None
