"""Langfuse traces and observations, as its UI, its API and its table exports write them."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.formats.api import call_of, tools_in_parameters
from rwx_lightning.logs.formats.responses import ITEM_TYPES
from rwx_lightning.logs.untrained import ending_of, note_ending
from rwx_lightning.sessions.calls import Call, Item, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list, as_text, decoded, take

_ANTHROPIC_BLOCKS = ("text", "thinking", "tool_use")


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


def read(record: Json) -> Iterator[Item]:
    if "data" in record:
        for row in record["data"]:
            yield from read(row)
    elif _is_observation(record):
        yield from _read_observation(record, take(record, "traceId", "trace_id"))
    else:
        yield from _read_trace(record)


def _read_trace(record: Json) -> Iterator[Item]:
    trace = record.get("trace", record)
    observations = take(record, "observations") or take(trace, "observations") or []
    for observation in observations:
        if isinstance(observation, dict):  # A list of traces has only the ids of their observations.
            yield from _read_observation(observation, trace["id"])

    request = decoded(take(trace, "input"))
    if _holds_messages(request):
        summary = _call(request, take(trace, "output"))
        summary.trace = trace["id"]
        summary.time = trace.get("timestamp")
        summary.is_summary = True
        yield summary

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


def _read_observation(observation: Json, trace_id: str) -> Iterator[Item]:
    """Any observation can opt out, but only a generation is a call to the model."""
    session = take(observation, "sessionId", "session_id")
    if opts_out(observation):
        yield Trace(trace_id, session, {OPTED_OUT: True})
    if observation.get("type") != "GENERATION":
        return
    request = decoded(observation.get("input"))
    if not request:
        return

    output = observation.get("output")
    if observation.get("level") == "ERROR":  # The output is then the error's text.
        output = None
    call = _call(request, output)
    call.trace = trace_id
    call.time = take(observation, "startTime", "start_time")
    call.session = session or call.session
    call.tools = call.tools or tools_in_parameters(observation)
    call.fields["model"] = observation.get("model")
    _move_user(observation, call.fields)
    if call.reply:
        turn = call.reply[-1]
        note_ending(turn, ending_of({"metadata": decoded(observation.get("metadata"))}))
        usage = decoded(take(observation, "usageDetails", "usage_details", "usage"))
        if usage:
            turn.setdefault("usage", usage)
    yield call


def _call(logged_input: Any, logged_output: Any) -> Call:
    """Each framework logs its own shapes. They are brought to those of an API, which `call_of` reads."""
    return call_of(_as_request(logged_input), _as_response(logged_output))


def _as_request(logged: Any) -> Json:
    if isinstance(logged, dict) and ("messages" in logged or "input" in logged):
        request = logged
    elif isinstance(logged, list):
        request = {"input": logged}
    else:
        request = {"input": [{"role": "user", "content": logged}]}
    messages = request.get("messages") or request.get("input")
    if isinstance(messages, list):
        # LangChain's integration appends the tool schemas as messages.
        schemas = [message["content"] for message in messages if _is_schema(message)]
        messages[:] = [_unwrapped(message) for message in messages if not _is_schema(message)]
        request["tools"] = request.get("tools") or schemas
    return request


def _as_response(logged: Any) -> Any:
    if logged is None:
        return None
    response = decoded(logged)
    if not any(map(_is_of_an_api, as_list(response))):  # It is the answer itself, even if it is JSON.
        return {"role": "assistant", "content": as_text(logged)}
    if isinstance(response, list) and response[0].get("type") in _ANTHROPIC_BLOCKS:
        return {"content": response}
    return _unwrapped(response)


def _is_of_an_api(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if item.get("type") in ITEM_TYPES + _ANTHROPIC_BLOCKS or item.get("object") == "response":
        return True
    return bool(item.keys() & {"role", "choices", "tool_calls"})


def _is_schema(message: Json) -> bool:
    content = message.get("content")
    answers_no_call = message.get("role") == "tool" and "tool_call_id" not in message
    return answers_no_call and isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _unwrapped(message: Any) -> Any:
    """LangChain keeps what the API returned, with the arguments as written, under `additional_kwargs`."""
    if not (isinstance(message, dict) and "additional_kwargs" in message):
        return message
    returned = message.pop("additional_kwargs") or {}
    parsed_calls = message.get("tool_calls") or []
    invalid_calls = message.pop("invalid_tool_calls", None) or []
    unwrapped = message | {"tool_calls": parsed_calls + invalid_calls}
    return unwrapped | {key: value for key, value in returned.items() if value}
