"""Langfuse traces and observations, as its UI, its API and its table exports write them."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.formats.api import call_of, tools_in_parameters
from rwx_lightning.logs.formats.responses import ITEM_TYPES
from rwx_lightning.logs.untrained import ending_of, note_ending
from rwx_lightning.sessions.calls import Call, Item, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_text, decoded, take

_BLOCKS = ("text", "thinking", "tool_use")  # Anthropic's.


def matches(record: Json) -> bool:
    if "messages" in record:
        return False
    if isinstance(record.get("data"), list) and record["data"]:
        return isinstance(record["data"][0], dict) and matches(record["data"][0])
    is_trace = "observations" in record or ("timestamp" in record and ("projectId" in record or "bookmarked" in record))
    return is_trace or _is_observation(record)


def _is_observation(record: Json) -> bool:
    return str(record.get("type")).isupper() and ("traceId" in record or "trace_id" in record)


def read(record: Json) -> Iterator[Item]:
    if "data" in record:
        yield from (item for row in record["data"] for item in read(row))
    elif _is_observation(record):
        yield from _observation(record, take(record, "traceId", "trace_id"))
    else:
        trace = record.get("trace", record)
        for observation in take(record, "observations") or take(trace, "observations") or []:
            if isinstance(observation, dict):  # A list of traces has only their ids.
                yield from _observation(observation, trace["id"])
        request = decoded(take(trace, "input"))
        if _holds_messages(request) and (call := _call(request, take(trace, "output"))):
            call.trace, call.time, call.is_summary = trace["id"], trace.get("timestamp"), True
            yield call
        kept = {key: decoded(trace[key]) for key in ("name", "tags", "metadata", "scores") if trace.get(key)}
        if opts_out(record):
            kept[OPTED_OUT] = True
        yield Trace(trace["id"], take(trace, "sessionId", "session_id"), kept | _user(trace))


def _user(row: Json) -> Json:
    return {"user_id": user} if (user := take(row, "userId", "user_id")) else {}


def _holds_messages(request: Any) -> bool:
    messages = request.get("messages") if isinstance(request, dict) else request
    return isinstance(messages, list) and all(isinstance(message, dict) and "role" in message for message in messages)


def _observation(observation: Json, trace: str) -> Iterator[Item]:
    session = take(observation, "sessionId", "session_id")
    if opts_out(observation):
        yield Trace(trace, session, {OPTED_OUT: True})
    if observation.get("type") != "GENERATION" or not (request := decoded(observation.get("input"))):
        return
    failed = observation.get("level") == "ERROR"  # Its output is then the error's text.
    call = _call(request, None if failed else observation.get("output"))
    call.trace, call.time = trace, take(observation, "startTime", "start_time")
    call.session = session or call.session
    call.tools = call.tools or tools_in_parameters(observation)
    for turn in call.reply[-1:]:
        note_ending(turn, ending_of({"metadata": decoded(observation.get("metadata"))}))
    call.fields |= {"model": observation.get("model")} | _user(observation)
    if call.reply and (usage := decoded(take(observation, "usageDetails", "usage_details", "usage"))):
        call.reply[-1].setdefault("usage", usage)
    yield call


def _call(request: Any, output: Any) -> Call:
    if not (isinstance(request, dict) and ("messages" in request or "input" in request)):
        request = {"input": request if isinstance(request, list) else [{"role": "user", "content": request}]}
    listed = request.get("messages") or request.get("input")
    if isinstance(listed, list):
        # LangChain's integration appends the tool schemas as messages.
        schemas = [message["content"] for message in listed if _is_schema(message)]
        listed[:] = [_unwrapped(message) for message in listed if not _is_schema(message)]
        request["tools"] = request.get("tools") or schemas
    response = decoded(output)
    is_structured = isinstance(response, dict | list) and any(
        isinstance(item, dict) and _is_of_an_api(item)
        for item in (response if isinstance(response, list) else [response])
    )
    if not is_structured:  # The answer itself, even if it is JSON.
        return call_of(request, None if output is None else {"role": "assistant", "content": as_text(output)})
    blocks = response if isinstance(response, list) and response[0].get("type") in _BLOCKS else None
    return call_of(request, {"content": blocks} if blocks else _unwrapped(response))


def _is_of_an_api(item: Json) -> bool:
    is_item = item.get("type") in ITEM_TYPES + _BLOCKS or item.get("object") == "response"
    return is_item or bool(item.keys() & {"role", "choices", "tool_calls"})


def _is_schema(message: Json) -> bool:
    content = message.get("content")
    is_unprompted = message.get("role") == "tool" and "tool_call_id" not in message
    return is_unprompted and isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _unwrapped(message: Any) -> Any:
    """LangChain keeps what the API returned, with the arguments as written, under `additional_kwargs`."""
    if not (isinstance(message, dict) and "additional_kwargs" in message):
        return message
    returned = message.pop("additional_kwargs") or {}
    unparsed = {"tool_calls": (message.get("tool_calls") or []) + (message.pop("invalid_tool_calls", None) or [])}
    return message | unparsed | {key: value for key, value in returned.items() if value}
