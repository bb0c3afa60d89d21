"""Our sessions, OpenAI chat and fine-tuning files, and logged bodies of the OpenAI and Anthropic APIs."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.formats import responses
from rwx_lightning.logs.untrained import ending_of, has_unfinished_status, note_ending
from rwx_lightning.sessions.calls import JOINED, LATEST, Call, Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, decoded, take

_SESSION_KEYS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread_id", "chat_id", "conversation")
_USER_KEYS = ("user_id", "userId", "user", "safety_identifier", "end_user", "user_api_key_end_user_id")
_TIME_KEYS = ("timestamp", "start_time", "startTime", "created_at", "createdAt", "created", "time", "ts")
_REQUEST_KEYS = ("request", "request_body", "body")
_RESPONSE_KEYS = ("choices", "output", "usage", "id", "incomplete_details")
_PARAMETER_KEYS = ("model_parameters", "modelParameters", "optional_params", "invocation_params")


def matches(record: Json) -> bool:
    return any(key in record for key in ("messages", "input", "items", *_REQUEST_KEYS))


def _find(record: Json, keys: tuple[str, ...]) -> Any:
    metadata = record.get("metadata")
    places = (record, metadata) if isinstance(metadata, dict) else (record,)
    values = [place[key] for place in places for key in keys if place.get(key, "") != ""]
    return next((value for value in values if type(value) in (str, int, float)), None)


def time_of(record: Json) -> Any:
    return _find(record, _TIME_KEYS)


def user_of(record: Json) -> Any:
    return _find(record, _USER_KEYS)


def tools_in_parameters(record: Json) -> Any:
    """Gateways such as LiteLLM log the schemas among the request's other parameters."""
    places = (decoded(record.get(key)) for key in _PARAMETER_KEYS)
    return next(filter(None, (take(place, "tools", "functions") for place in places if isinstance(place, dict))), None)


def session_id(record: Json) -> str | None:
    conversation = record.get("conversation")
    found = conversation.get("id") if isinstance(conversation, dict) else _find(record, _SESSION_KEYS)
    return None if found in (None, "") else str(found)


def read(record: Json) -> Iterator[Item]:
    if JOINED in record:
        yield record
        return
    body = None if "messages" in record else decoded(take(record, *_REQUEST_KEYS))
    if body is not None:
        record = body.get("body", body) | record
    is_request = body is not None or ("model" in record and "id" not in record and time_of(record))
    response = _take_response(record, bool(is_request or session_id(record)))
    if response is None and ("choices" in record or ("output" in record and "messages" not in record)):
        response = {key: record.pop(key) for key in _RESPONSE_KEYS if key in record}
    call = call_of(record, response)
    is_labelled_session = "id" in call.fields and "outcome" in call.fields
    if response is not None or call.previous or ((call.session or is_request) and not is_labelled_session):
        yield call
    else:
        yield call.fields | {"messages": call.messages, "tools": call.tools}


def _take_response(record: Json, is_request: bool) -> Any:
    """In a record that is no request, a field called `response` may be anything."""
    key = "response_body" if "response_body" in record else "response"
    body = decoded(given := record.get(key))
    body = decoded(body.get("body", body)) if isinstance(body, dict) else body
    if not (isinstance(body, dict) and body.keys() & {"choices", "output", "role", "content", "error"}):
        statuses = (
            place.get(name)
            for place in (record, given)
            if isinstance(place, dict)
            for name in ("status_code", "status")
        )
        has_failed = any(str(status)[:1] in ("4", "5") for status in statuses)
        if has_failed or not (is_request and body):
            return None
        if not isinstance(given, str) or given.startswith(("data:", "event:")):
            raise RecordError(f"`{key}` is not a reply of a known API; log a stream's assembled response")
        body = {"content": given}
    del record[key]
    return body


def call_of(request: Json, response: Any) -> Call:
    """From the bodies of any of the three APIs. What is not understood stays among the call's fields."""
    is_chat = "messages" in request
    messages = decoded(request.pop("messages")) if is_chat else responses.messages(take(request, "input", "items"))
    echoed = response if isinstance(response, dict) and response.get("object") == "response" else {}
    system = take(request, "system") if is_chat else take(request, "instructions") or echoed.get("instructions")
    if system and isinstance(messages, list):
        messages.insert(0, {"role": "system", "content": system})
    if variables := take(request, "chat_template_kwargs"):
        request.setdefault("template_kwargs", variables)
    if (user := user_of(request)) is not None:
        request["user_id"] = user
    tools = take(request, "tools", "functions") or echoed.get("tools") or tools_in_parameters(request)
    if opts_out(echoed.get("metadata")):
        request[OPTED_OUT] = True
    call = Call(messages, tools=tools, fields=request)
    call.session = session_id(request) or session_id(echoed)
    call.previous = take(request, "previous_response_id") or echoed.get("previous_response_id")
    if not is_chat and (request.get("conversation") or echoed.get("conversation")):  # The server keeps its items.
        call.previous = LATEST
    call.time = time_of(request)
    if response is not None:
        call.reply = _reply(response)
    for turn in call.reply[-1:]:  # A gateway logs how the call ended beside the bodies.
        note_ending(turn, ending_of(request), has_unfinished_status(request) and request["status"])
    if isinstance(response, dict):
        call.id, call.time = str(response.get("id") or "") or None, call.time or time_of(response)
    last = messages[-1] if isinstance(messages, list) and messages else {}
    if call.reply and "stop_reason" in call.reply[0] and last.get("role") == "assistant":
        # Anthropic's reply continues a turn that the request began.
        call.reply[0]["content"] = _as_parts(messages.pop()["content"]) + _as_parts(call.reply[0]["content"])
    return call


def _as_parts(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content or ""]


def _reply(response: Any) -> list[Json]:
    if not isinstance(response, dict):
        return responses.messages(response, "assistant")
    if response.get("type") in responses.ITEM_TYPES and "role" not in response:
        return responses.messages([response])
    if "choices" in response:
        choices = response["choices"] or [{}]
        reply = [
            {"role": "assistant"} | choice["message"] | {"finish_reason": _ending_of_choice(choice)}
            for choice in choices[:1]
            if choice.get("message")
        ]
        if choices[1:]:
            reply[0]["other_choices"] = choices[1:]
    elif "output" in response:
        reply = responses.messages(response["output"], "assistant")
    elif "role" in response or "content" in response or "tool_calls" in response:
        reply = [{"role": "assistant"} | {key: value for key, value in response.items() if key != "type"}]
    else:  # An error, or a structured answer.
        reply = [] if "error" in response else [{"role": "assistant", "content": response}]
    for message in reply[-1:]:
        message.update({key: response[key] for key in ("usage", "model") if response.get(key)})
        note_ending(message, *_endings(response))
    return reply


def _ending_of_choice(choice: Json) -> Any:
    """Not its `stop_reason`, which in vLLM is the token or the string that ended it."""
    return choice.get("finish_reason") or choice.get("finishReason") or ending_of(choice["message"])


def _endings(response: Json) -> list[Any]:
    """All that a response says of how it ended, beyond its message."""
    endings = [(response.get("incomplete_details") or {}).get("reason"), ending_of(response)]
    if "output" in response:
        endings.append(response.get("status"))
    if response.get("error") or any(choice.get("error") for choice in (response.get("choices") or [])[:1]):
        endings.append("error")
    return endings
