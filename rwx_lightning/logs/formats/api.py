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
_REPLY_KEYS = {"choices", "output", "role", "content", "error"}  # The body of any API's response has one of these.


def matches(record: Json) -> bool:
    return any(key in record for key in ("messages", "input", "items", *_REQUEST_KEYS))


def _find(record: Json, keys: tuple[str, ...]) -> Any:
    """The first text or number under one of the keys, in the record or else in its metadata."""
    for place in (record, record.get("metadata")):
        if not isinstance(place, dict):
            continue
        for key in keys:
            if key in place and type(place[key]) in (str, int, float) and place[key] != "":
                return place[key]
    return None


def time_of(record: Json) -> Any:
    return _find(record, _TIME_KEYS)


def user_of(record: Json) -> Any:
    return _find(record, _USER_KEYS)


def session_id(record: Json) -> str | None:
    conversation = record.get("conversation")
    logged_id = conversation.get("id") if isinstance(conversation, dict) else _find(record, _SESSION_KEYS)
    if logged_id in (None, ""):
        return None
    return str(logged_id)


def tools_in_parameters(record: Json) -> Any:
    """Remove and return the schemas that gateways such as LiteLLM log among the request's other parameters."""
    for key in _PARAMETER_KEYS:
        parameters = decoded(record.get(key))
        if isinstance(parameters, dict):
            tools = take(parameters, "tools", "functions")
            if tools:
                return tools
    return None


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


def call_of(request: Json, response: Any) -> Call:
    """Read the bodies of any of the three APIs. What is not understood stays among the call's fields."""
    is_chat = "messages" in request
    echoed: Json = {}  # A response of the Responses API repeats the settings of its request.
    if isinstance(response, dict) and response.get("object") == "response":
        echoed = response

    messages = _take_messages(request, echoed)
    template_kwargs = take(request, "chat_template_kwargs")
    if template_kwargs:
        request.setdefault("template_kwargs", template_kwargs)
    user = user_of(request)
    if user is not None:
        request["user_id"] = user
    tools = take(request, "tools", "functions") or echoed.get("tools") or tools_in_parameters(request)
    if opts_out(echoed.get("metadata")):
        request[OPTED_OUT] = True

    call = Call(messages, tools=tools, fields=request)
    call.session = session_id(request) or session_id(echoed)
    if previous := take(request, "previous_response_id") or echoed.get("previous_response_id"):
        call.previous = str(previous)
    if not is_chat and (request.get("conversation") or echoed.get("conversation")):  # The server keeps its items.
        call.previous = LATEST
    call.time = time_of(request)
    if response is not None:
        _add_response(call, response)
    return call


def _take_messages(request: Json, echoed: Json) -> Any:
    """Remove and return the request's messages, with its system prompt as the first."""
    if "messages" in request:
        messages = decoded(request.pop("messages"))
        system_prompt = take(request, "system")
    else:
        messages = responses.messages(take(request, "input", "items"))
        system_prompt = take(request, "instructions") or echoed.get("instructions")
    if system_prompt and isinstance(messages, list):
        messages.insert(0, {"role": "system", "content": system_prompt})
    return messages


def _add_response(call: Call, response: Any) -> None:
    call.reply = _reply(response)
    if isinstance(response, dict):
        if response.get("id"):
            call.id = str(response["id"])
        call.time = call.time or time_of(response)
    if not call.reply:
        return

    # A gateway logs how the call ended beside the bodies.
    status = call.fields["status"] if has_unfinished_status(call.fields) else None
    note_ending(call.reply[-1], ending_of(call.fields), status)

    # Anthropic's reply continues a turn that the request began.
    turn = call.reply[0]
    if "stop_reason" in turn and _ends_with_turn(call.messages):
        beginning = call.messages.pop()
        turn["content"] = _as_parts(beginning["content"]) + _as_parts(turn["content"])


def _ends_with_turn(messages: Any) -> bool:
    return isinstance(messages, list) and bool(messages) and messages[-1].get("role") == "assistant"


def _as_parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [content or ""]


def _reply(response: Any) -> list[Json]:
    """The messages of a response. There are none if it is an error."""
    if not isinstance(response, dict):
        return responses.messages(response, "assistant")
    if response.get("type") in responses.ITEM_TYPES and "role" not in response:
        return responses.messages([response])

    if "choices" in response:  # OpenAI chat.
        reply = _first_choice(response["choices"] or [{}])
    elif "output" in response:  # OpenAI's Responses API.
        reply = responses.messages(response["output"], "assistant")
    elif "role" in response or "content" in response or "tool_calls" in response:  # Anthropic, or a bare message.
        fields = {key: value for key, value in response.items() if key != "type"}
        reply = [{"role": "assistant"} | fields]
    elif "error" in response:
        reply = []
    else:  # A structured answer.
        reply = [{"role": "assistant", "content": response}]

    if reply:
        reply[-1].update({key: response[key] for key in ("usage", "model") if response.get(key)})
        note_ending(reply[-1], *_endings(response))
    return reply


def _first_choice(choices: list[Json]) -> list[Json]:
    """The first choice's message, if it has one. The other choices are kept on it."""
    reply = []
    choice, *other_choices = choices
    if choice.get("message"):
        turn = {"role": "assistant"} | choice["message"]
        # The choice's `stop_reason` is no ending: in vLLM, it is the token or the string that ended the turn.
        turn["finish_reason"] = choice.get("finish_reason") or choice.get("finishReason") or ending_of(turn)
        reply.append(turn)
    if other_choices:
        reply[0]["other_choices"] = other_choices
    return reply


def _endings(response: Json) -> list[Any]:
    """All that a response says of how it ended, beyond its message."""
    incomplete_details = response.get("incomplete_details") or {}
    endings = [incomplete_details.get("reason"), ending_of(response)]
    if "output" in response:
        endings.append(response.get("status"))
    choices = response.get("choices")
    if response.get("error") or (choices and choices[0].get("error")):
        endings.append("error")
    return endings
