"""OpenTelemetry GenAI spans, exported as OTLP JSON, by Jaeger or Tempo, or one span a record."""

import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.untrained import note_ending
from rwx_lightning.sessions.calls import Call, Item, ToolStatus, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, as_list, decoded, take

_SESSION_KEYS = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
_USER_KEY = re.compile(r"(end)?user\.id|.*\.user[_.]id")
_NOT_THE_MODEL = ("invoke_agent", "invoke_workflow", "execute_tool", "embeddings")  # Operations of other spans.
# The keys under which each level of an export lists the next, down to the spans.
_NESTING_KEYS = (
    *("data", "resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans"),
    *("resource_spans", "scope_spans"),
)
_USAGE = "gen_ai.usage."
_STATUS_OK = "1"
_STATUS_ERROR = "2"


def matches(record: Json) -> bool:
    if "messages" in record:
        return False
    if "attributes" in record and any(key in record for key in ("traceId", "trace_id", "context")):
        return True
    export = record
    if isinstance(record.get("data"), list) and record["data"]:  # Jaeger lists its traces here.
        export = record["data"][0]
    return any(key in export for key in ("resourceSpans", "resource_spans", "batches", "spans"))


def read(record: Json) -> Iterator[Item]:
    announced = set()  # Most spans of a trace repeat its session and its user.
    for span, resource_attributes in _spans(record, {}):
        attributes = resource_attributes | _attributes(take(span, "attributes", "tags"))
        trace = take(span, "traceId", "traceID", "trace_id") or span["context"]["trace_id"]
        session = _session_of(attributes)
        user = _user_of(attributes)
        if (session or user) and (trace, session, user) not in announced:
            announced.add((trace, session, user))
            yield Trace(trace, session, {"user_id": user} if user else {})

        time = take(span, "startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time")
        failed = _failed(span, attributes)
        if "gen_ai.tool.call.id" in attributes and failed is not None:
            yield ToolStatus(trace, attributes["gen_ai.tool.call.id"], failed, time)

        for event in span.get("events") or []:  # Some instrumentations log the messages on events.
            attributes |= _attributes(event.get("attributes"))
        if opts_out([span, attributes]):
            yield Trace(trace, session, {OPTED_OUT: True})
        call = _call(attributes, bool(failed))
        if call:
            call.session = session
            call.trace = trace
            call.time = time
            call.is_summary = attributes.get("gen_ai.operation.name") in _NOT_THE_MODEL
            yield call


def _spans(node: Json, inherited: Json) -> Iterator[tuple[Json, Json]]:
    """Each span under a node of the export, with its resource's attributes."""
    resource = node.get("resource") or {}
    inherited = inherited | _attributes(resource.get("attributes"))
    for key in _NESTING_KEYS:
        if key in node:
            for child in node[key] or []:
                yield from _spans(child, inherited)
            return
    if "attributes" in node or "tags" in node:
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
        if attributes.get(key):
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
    logged_code = take(status, "code", "status_code") or attributes.get("otel.status_code")
    code = str(logged_code).upper()
    if code == _STATUS_ERROR or code.endswith("ERROR") or attributes.get("error.type"):
        return True
    if code == _STATUS_OK or code.endswith("OK"):
        return False
    return None


def _call(attributes: Json, has_failed: bool) -> Call | None:
    """The call that a span records, or None if it has no messages."""
    messages = _messages(attributes, "gen_ai.input.messages", older_key="gen_ai.prompt")
    completions = _messages(attributes, "gen_ai.output.messages", older_key="gen_ai.completion")
    if not messages:
        return None
    instructions = decoded(attributes.get("gen_ai.system_instructions"))
    if instructions:
        messages.insert(0, {"role": "system", "content": instructions})
    call = Call(messages, tools=_tools(attributes), fields={"model": attributes.get("gen_ai.request.model")})

    turn = _turn(completions)
    if turn:
        usage = {key.removeprefix(_USAGE): value for key, value in attributes.items() if _USAGE in key}
        if usage:
            turn["usage"] = usage
        note_ending(turn, _first_ending(attributes), "error" if has_failed else None)
        call.reply = [turn]
    return call


def _tools(attributes: Json) -> Any:
    definitions = attributes.get("gen_ai.tool.definitions")
    if definitions:
        return definitions
    tools = _unflattened(attributes, "llm.request.functions")
    for tool in tools:
        tool["parameters"] = decoded(take(tool, "parameters", "input_schema"))
    return tools


def _turn(completions: list[Json]) -> Json | None:
    """The first completion. Any others are further samples, except that the thinking may be one of its own."""
    completions = [{"role": "assistant"} | completion for completion in completions]
    thoughts = [completion for completion in completions if completion["role"] == "thinking"]
    samples = [completion for completion in completions if completion["role"] != "thinking"]
    if not samples:
        return None
    turn = samples[0]
    if thoughts:
        turn["reasoning_content"] = thoughts[0].get("content")
    return turn


def _first_ending(attributes: Json) -> Any:
    logged = attributes.get("gen_ai.response.finish_reasons") or attributes.get("gen_ai.response.finish_reason")
    endings = as_list(decoded(logged))
    return endings[0] if endings else None


def _messages(attributes: Json, key: str, older_key: str) -> list[Json]:
    """Messages are a JSON list under `key`. Older conventions have them under `older_key`, flattened or as a list."""
    return _json_list(attributes, key) or _unflattened(attributes, older_key) or _json_list(attributes, older_key)


def _json_list(attributes: Json, key: str) -> list[Json]:
    messages = decoded(attributes.get(key) or [])
    if not isinstance(messages, list):
        raise RecordError(f"{key} is not a JSON list; the exporter's limit on attribute length may have cut it off")
    return messages


def _unflattened(attributes: Json, prefix: str) -> list[Json]:
    """Attributes such as `PREFIX.0.role` and `PREFIX.0.tool_calls.1.name`, as a list of objects."""
    entries_by_number: dict[int, Json] = {}
    for key in attributes:
        if not key.startswith(prefix):
            continue
        number, _, name = key.removeprefix(f"{prefix}.").partition(".")
        if number.isdecimal():
            entry = entries_by_number.setdefault(int(number), {})
            entry[name.removeprefix("function.")] = attributes[key]
    entries = [entries_by_number[number] for number in sorted(entries_by_number)]
    for entry in entries:
        _unflatten_calls(entry)
        _decode_parts(entry)
    return entries


def _unflatten_calls(message: Json) -> None:
    calls = _unflattened(message, "tool_calls")
    if "function_call.name" in message:
        calls = [{"name": message.pop("function_call.name"), "arguments": take(message, "function_call.arguments")}]
    for key in list(message):
        if key.startswith("tool_calls."):
            del message[key]
    if calls:
        message["tool_calls"] = calls


def _decode_parts(message: Json) -> None:
    """A flattened message holds its list of parts as JSON text. A tool's result stays text, whatever it looks like."""
    if message.get("role") == "tool":
        return
    parts = decoded(message.get("content"))
    if parts and isinstance(parts, list) and all(isinstance(part, dict) and "type" in part for part in parts):
        message["content"] = parts
