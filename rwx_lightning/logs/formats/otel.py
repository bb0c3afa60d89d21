"""OpenTelemetry GenAI spans, exported as OTLP JSON, by Jaeger or Tempo, or one span a record."""

import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.untrained import note_ending
from rwx_lightning.sessions.calls import Call, Item, ToolStatus, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, decoded, take

_SESSION_KEYS = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
_USER_KEY = re.compile(r"(end)?user\.id|.*\.user[_.]id")
_NOT_THE_MODEL = ("invoke_agent", "invoke_workflow", "execute_tool", "embeddings")


def matches(record: Json) -> bool:
    if "messages" in record:
        return False
    first = record["data"][0] if isinstance(record.get("data"), list) and record["data"] else record
    is_span = "attributes" in record and any(key in record for key in ("traceId", "trace_id", "context"))
    return is_span or any(key in first for key in ("resourceSpans", "resource_spans", "batches", "spans"))


def read(record: Json) -> Iterator[Item]:
    traces = set()
    for span, inherited in _spans(record, {}):
        attributes = inherited | _attributes(take(span, "attributes", "tags"))
        trace = take(span, "traceId", "traceID", "trace_id") or span["context"]["trace_id"]
        session = next((str(attributes[key]) for key in _SESSION_KEYS if attributes.get(key)), None)
        user = next((str(value) for key, value in attributes.items() if value and _USER_KEY.fullmatch(key)), None)
        if (session or user) and (trace, session, user) not in traces:
            traces.add((trace, session, user))
            yield Trace(trace, session, {"user_id": user} if user else {})
        time = take(span, "startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time")
        failed = _failed(span, attributes)
        if "gen_ai.tool.call.id" in attributes and failed is not None:
            yield ToolStatus(trace, attributes["gen_ai.tool.call.id"], failed, time)
        for event in span.get("events") or []:
            attributes |= _attributes(event.get("attributes"))
        if opts_out([span, attributes]):
            yield Trace(trace, session, {OPTED_OUT: True})
        if call := _call(attributes, bool(failed)):
            call.session, call.trace, call.time = session, trace, time
            call.is_summary = attributes.get("gen_ai.operation.name") in _NOT_THE_MODEL
            yield call


def _spans(node: Json, inherited: Json) -> Iterator[tuple[Json, Json]]:
    """Each span, with its resource's attributes."""
    inherited = inherited | _attributes((node.get("resource") or {}).get("attributes"))
    nesting = ("data", "resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans")
    key = next((key for key in (*nesting, "resource_spans", "scope_spans") if key in node), None)
    if key:
        yield from (found for child in node[key] or [] for found in _spans(child, inherited))
    elif "attributes" in node or "tags" in node:
        yield node, inherited


def _attributes(listed: Any) -> Json:
    if not isinstance(listed := decoded(listed), list):
        return listed or {}
    return {entry["key"]: _value(entry.get("value")) for entry in listed}


def _value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not (isinstance(value, dict) and value):
        return value
    kind, inner = next(iter(value.items()))
    if kind.startswith("array"):
        return [_value(item) for item in inner.get("values", [])]
    if kind.startswith("kvlist"):
        return _attributes(inner.get("values", []))
    return int(inner) if kind.startswith("int") and str(inner).lstrip("-").isdigit() else inner


def _failed(span: Json, attributes: Json) -> bool | None:
    """An unset status is no recorded status."""
    code = str(take(span.get("status") or {}, "code", "status_code") or attributes.get("otel.status_code")).upper()
    if code == "2" or code.endswith("ERROR") or attributes.get("error.type"):
        return True
    return False if code == "1" or code.endswith("OK") else None


def _call(attributes: Json, has_failed: bool) -> Call | None:
    messages, reply = (
        _structured(attributes, f"gen_ai.{new}.messages")
        or _flat(attributes, f"gen_ai.{old}")
        or _structured(attributes, f"gen_ai.{old}")
        for new, old in (("input", "prompt"), ("output", "completion"))
    )
    if not messages:
        return None
    if instructions := decoded(attributes.get("gen_ai.system_instructions")):
        messages.insert(0, {"role": "system", "content": instructions})
    tools = attributes.get("gen_ai.tool.definitions") or [
        tool | {"parameters": decoded(take(tool, "parameters", "input_schema"))}
        for tool in _flat(attributes, "llm.request.functions")
    ]
    usage = {key.removeprefix("gen_ai.usage."): value for key, value in attributes.items() if "gen_ai.usage." in key}
    reply = [{"role": "assistant"} | message for message in reply]
    # Some instrumentations write a turn's thinking as a completion of its own. Any others are further samples.
    thoughts = [{"reasoning_content": message.get("content")} for message in reply if message["role"] == "thinking"]
    reply = [message | (thoughts[0] if thoughts else {}) for message in reply if message["role"] != "thinking"][:1]
    for message in reply:
        message.update({"usage": usage} if usage else {})
        note_ending(message, _first_ending(attributes), has_failed and "error")
    return Call(messages, reply, tools, {"model": attributes.get("gen_ai.request.model")})


def _first_ending(attributes: Json) -> Any:
    key = "gen_ai.response.finish_reason"
    endings = decoded(attributes.get(f"{key}s") or attributes.get(key))
    return next(iter(endings), None) if isinstance(endings, list) else endings


def _structured(attributes: Json, key: str) -> list[Json]:
    if not isinstance(messages := decoded(attributes.get(key) or []), list):
        raise RecordError(f"{key} is not a JSON list; the exporter's limit on attribute length may have cut it off")
    return messages


def _flat(attributes: Json, prefix: str) -> list[Json]:
    """`PREFIX.0.tool_calls.1.name` and its like, as a list of objects."""
    entries: dict[int, Json] = {}
    for key in attributes:
        number, _, name = key.removeprefix(prefix + ".").partition(".")
        if key.startswith(prefix) and number.isdecimal():
            entries.setdefault(int(number), {})[name.removeprefix("function.")] = attributes[key]
    listed = [entries[number] for number in sorted(entries)]
    for entry in listed:
        calls = _flat(entry, "tool_calls")
        if "function_call.name" in entry:
            calls = [{"name": entry.pop("function_call.name"), "arguments": take(entry, "function_call.arguments")}]
        for key in [key for key in entry if key.startswith("tool_calls.")]:
            del entry[key]
        entry.update({"tool_calls": calls} if calls else {})
        parts = decoded(entry.get("content")) if entry.get("role") != "tool" else None
        if parts and isinstance(parts, list) and all(isinstance(part, dict) and "type" in part for part in parts):
            entry["content"] = parts
    return listed
