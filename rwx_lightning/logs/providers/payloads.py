"""Recognise the input and the output that a trace logs for a call to the model.

Each framework logs its own shapes. They are brought to those of an API, which `bodies` reads. A shape that is not
recognised raises `RecordError`: as text, an envelope would be taken for what the model said, and imitated.
"""

import re
from typing import Any

from rwx_lightning.logs.normalise import is_role
from rwx_lightning.logs.parts import is_part
from rwx_lightning.logs.providers import gemini, langchain, printed, responses
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.tool_schemas import function_of
from rwx_lightning.sessions.values import RecordError, as_list, as_text, decoded, take

_UNKNOWN_INPUT = "the input is in no known shape"
_UNKNOWN_OUTPUT = "the output is in no known shape"
_CREDENTIAL_KEYS = ("api_key", "headers", "extra_headers")
_REPLY_PARTS = ("text", "thinking", "redacted_thinking", "reasoning", "tool_use", "tool_call", "tool-call")
# All that a message without a role may have. An answer in JSON could have a `content` too, but beside other keys.
_TURN_KEYS = {"content", "tool_calls", "reasoning_content", "finish_reason", "stop_reason", "id", "model", "usage"}
_SAYING_KEYS = {"content", "parts", "text", "tool_calls", "function_call", "refusal", "finish_reason"}
_CALL_KEYS = {"id", "type", "index", "name", "arguments", "args", "input"}
_ENVELOPE_KEYS = {"usage_metadata", "usageMetadata", "finish_reason", "stop_reason", "stopReason"}
_JSON_OPENING = re.compile(r'\s*(\[\s*)*\{\s*"')


def as_request(logged: Any) -> Json:
    """The input as the body of a request."""
    request = _request_fields(logged)
    for key in _CREDENTIAL_KEYS:
        request.pop(key, None)
    if "contents" in request and "messages" not in request:
        gemini.rewrite_request(request)
    elif isinstance(request.get("config"), dict):  # LangSmith renames Gemini's `contents`, and leaves the rest.
        gemini.rewrite_settings(request)
    key = "messages" if "messages" in request else "input"
    listed = langchain.unbatched(decoded(request.pop(key)))
    if not isinstance(listed, list):
        raise RecordError(_UNKNOWN_INPUT)

    messages = [_message(message, _UNKNOWN_INPUT) for message in listed]
    # LangChain's integration appends the tool schemas as messages.
    schemas = [message["content"] for message in messages if _is_schema(message)]
    request["tools"] = request.get("tools") or schemas
    messages = [message for message in messages if not _is_schema(message)]
    _repair_roles(messages)
    key = "input" if any(map(_is_responses_item, messages)) else "messages"
    return request | {key: messages}


def _request_fields(logged: Any) -> Json:
    """The input as an object that has `messages`, `contents` or a list under `input`."""
    value = decoded(logged)
    if isinstance(value, str):
        return {"messages": _messages_in_text(value)}
    if isinstance(value, list):
        return {"messages": value}
    if not isinstance(value, dict):
        raise RecordError(_UNKNOWN_INPUT)
    if "messages" in value or "contents" in value:
        return dict(value)
    if "role" in value:
        return {"messages": [value]}
    if value.keys() <= {"args", "kwargs"} and value.get("kwargs") and not value.get("args"):  # A decorated function.
        return _request_fields(value["kwargs"])

    request = dict(value)
    prompt = take(request, "input", "prompt", "prompts")
    if prompt is None and value.keys() <= {"args", "kwargs"} and not value.get("kwargs"):
        prompt = take(request, "args")
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str):
        prompt = prompt[0]
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    return request | {"input": prompt}


def _messages_in_text(text: str) -> list[Json]:
    if printed.is_dialogue(text):
        return printed.messages_of(text)
    _check_is_prose(text, "input")
    return [{"role": "user", "content": text}]


def _check_is_prose(text: str, side: str) -> None:
    if _JSON_OPENING.match(text):
        raise RecordError(f"the {side} is broken JSON, which a limit on its length may have cut off")
    if printed.is_python_object(text):
        raise RecordError(f"the {side} was logged as a printed Python object")


def _message(logged: Any, reason_if_unknown: str) -> Json:
    """One of a list of messages, or an item of the Responses API."""
    message = decoded(logged)
    if isinstance(message, str) and printed.is_python_object(message):
        message = printed.message_of(message)
    if not isinstance(message, dict):
        raise RecordError(reason_if_unknown)
    message = dict(langchain.as_chat(message))
    if not ("role" in message or _is_responses_item(message)):
        raise RecordError(reason_if_unknown)
    if message.get("role") == "tool" and "id" in message and "event.name" in message:  # An OpenTelemetry event.
        message["tool_call_id"] = message.pop("id")
    if message.get("role") != "tool" and (parts := _parts_in_text(message.get("content"))):
        message["content"] = parts
    if message.get("role") in ("assistant", "model"):
        _read_turn(message, reason_if_unknown)
    return message


def _parts_in_text(content: Any) -> list[Json]:
    """An attribute can hold only text, so a list of parts is logged as JSON."""
    parts = decoded(content) if isinstance(content, str) else None
    if isinstance(parts, list) and all(map(_is_plainly_a_part, parts)):
        return parts
    return []


def _is_plainly_a_part(item: Any) -> bool:
    """An answer in JSON may have a `type` too, as in `{"type": "text", "label": "Name"}`."""
    return is_part(item, "tool") or (_is_reply_part(item) and item.get("type") != "text")


def _read_turn(turn: Json, reason_if_unknown: str) -> None:
    """Move a list of calls out of the content, and refuse an envelope, or a list of anything else but parts."""
    content = turn.get("content")
    parsed = decoded(content)
    calls = _calls_in(parsed)
    is_envelope = isinstance(parsed, dict) and _is_response(parsed)
    has_unknown_parts = isinstance(content, list) and not all(map(_is_text_or_part, content))
    if calls:
        turn.update(content=None, tool_calls=turn.get("tool_calls") or calls)
    elif is_envelope or has_unknown_parts or _SAYING_KEYS.isdisjoint(turn):
        raise RecordError(reason_if_unknown)
    elif isinstance(content, dict) and content.get("type") not in _REPLY_PARTS:  # An answer in JSON.
        turn["content"] = as_text(content)


def _is_text_or_part(item: Any) -> bool:
    return isinstance(item, str) or is_part(gemini.typed_part(item), "assistant")


def _calls_in(logged: Any) -> list[Json]:
    """The calls, if the value is nothing but calls, as Koog and Vercel's AI SDK log them."""
    items = as_list(decoded(logged))
    if all(map(_is_call, items)):
        return items
    return []


def _is_call(item: Any) -> bool:
    if not isinstance(item, dict) or item.get("type") in _REPLY_PARTS:
        return False
    if "toolCallId" in item:
        return "toolName" in item
    if isinstance(item.get("function"), dict):
        return {"name", "arguments"} <= item["function"].keys()
    has_arguments = bool(item.keys() & {"arguments", "args", "input"})
    return "name" in item and has_arguments and item.keys() <= _CALL_KEYS


def _is_responses_item(item: Json) -> bool:
    kind = str(item.get("type"))
    if kind in _REPLY_PARTS and kind != "reasoning":
        return False
    return kind in (*responses.ITEM_TYPES, "item_reference") or kind.endswith(("_call", "_output"))


def _is_schema(message: Json) -> bool:
    content = message.get("content")
    answers_no_call = message.get("role") == "tool" and "tool_call_id" not in message
    if not (answers_no_call and isinstance(content, dict)):
        return False
    is_flat_schema = {"name", "parameters"} <= content.keys()
    return is_flat_schema or bool(content.keys() & {"function", "input_schema", "function_declarations"})


def _repair_roles(messages: list[Json]) -> None:
    """LangChain in JavaScript gives a result its tool's name as a role. Koog gives the role `tool` to a call."""
    called = set()
    for message in messages:
        role = message.get("role")
        if role is None:
            continue
        calls = _calls_in(message.get("content")) if role == "tool" and "tool_call_id" not in message else []
        if calls and "function" in calls[0]:
            # Koog resends parallel calls as several turns. The reply that made them is the one to train.
            message.update(role="assistant", content=None, tool_calls=calls, weight=0)
        elif not is_role(role):
            if role not in called:
                raise RecordError("a message has an unknown role")
            message.update(role="tool", name=role)
        for call in as_list(decoded(message.get("tool_calls") or [])):
            called.add(function_of(call).get("name"))


def as_response(logged: Any, json_was_asked_for: bool) -> Any:
    """The output as the body of a response, or as a list of messages."""
    value = decoded(logged)
    if isinstance(value, dict) and len(value) == 1 and value.keys() & {"output", "outputs", "messages"}:
        (inner,) = value.values()
        if not json_was_asked_for or isinstance(inner, dict | list):
            return as_response(inner, json_was_asked_for)
    if isinstance(value, dict) and _is_response(value):
        return value
    if isinstance(value, dict | list):
        try:
            return _reply(as_list(langchain.unbatched(value)))
        except RecordError:
            if not json_was_asked_for or any(map(_is_from_an_api, as_list(value))):
                raise
    elif isinstance(value, str):
        _check_is_prose(value, "output")
    return {"role": "assistant", "content": as_text(logged)}


def _is_from_an_api(item: Any) -> bool:
    """Whether it is a message, a response or a piece of a stream, which no answer in JSON is taken to be."""
    if not isinstance(item, dict):
        return False
    is_openai = str(item.get("object")).startswith(("chat.completion", "text_completion"))
    is_turn = item.get("role") in ("assistant", "model")
    return is_openai or is_turn or item.get("type") == "message_start" or not _ENVELOPE_KEYS.isdisjoint(item)


def _is_response(value: Json) -> bool:
    """Whether it is the body of a response. An answer in JSON may have a key such as `choices` too."""
    is_anthropic = value.get("type") == "message" and "role" in value
    if is_anthropic or value.get("object") == "response":
        return True
    for key, inner_key in (("choices", "message"), ("candidates", "content"), ("output", "type")):
        listed = value.get(key)
        if listed and isinstance(listed, list) and isinstance(listed[0], dict) and inner_key in listed[0]:
            return True
    is_langchain = isinstance(value.get("generations"), list)
    return is_langchain or ("candidates" not in value and gemini.is_response(value))


def _reply(items: list[Any]) -> list[Json]:
    """The messages that a list of calls, of parts, of items or of messages makes."""
    if not items:
        return []
    if calls := _calls_in(items):
        return [{"role": "assistant", "content": None, "tool_calls": calls}]
    if all(map(_is_reply_part, items)):
        return [{"role": "assistant", "content": items}]
    messages = [_message(_with_role(item), _UNKNOWN_OUTPUT) for item in items]
    if any(map(_is_responses_item, messages)):
        return messages
    return _one_sample(messages)


def _is_reply_part(item: Any) -> bool:
    part = gemini.typed_part(item)
    return isinstance(part, dict) and part.get("type") in _REPLY_PARTS and "summary" not in part


def _with_role(item: Any) -> Any:
    """A choice holds its message under `message`. The role of a reply often goes without saying."""
    if not isinstance(item, dict):
        return item
    if isinstance(item.get("message"), dict) and item["message"].keys() & {"role", "content", "tool_calls", "kwargs"}:
        ending = {key: item[key] for key in ("finish_reason", "done_reason") if item.get(key)}
        return {"role": "assistant"} | langchain.as_chat(item["message"]) | ending
    if item.keys() <= _TURN_KEYS and item.keys() & {"content", "tool_calls"}:
        return {"role": "assistant"} | item
    return item


def _one_sample(messages: list[Json]) -> list[Json]:
    """Several turns in a row are samples, of which the first counts. The thinking may be a message of its own."""
    thoughts = [message for message in messages if message["role"] == "thinking"]
    turns = [message for message in messages if message["role"] != "thinking"]
    if not turns:
        return []
    if not all(is_role(turn["role"]) for turn in turns) or turns[0]["role"] not in ("assistant", "model", "ai"):
        raise RecordError(_UNKNOWN_OUTPUT)
    first, *others = turns
    if thoughts:
        first["reasoning_content"] = thoughts[0].get("content")
    if any(other["role"] != first["role"] for other in others):  # An agent's whole run, with its tools' results.
        return turns
    for other in others:
        if other.get("tool_calls") and _is_split_turn(first, other):
            first["tool_calls"] = first.get("tool_calls", []) + other["tool_calls"]
    return [first]


def _is_split_turn(first: Json, other: Json) -> bool:
    """Koog logs each parallel call as a message. Unlike a sample, such a message repeats no call of the first."""
    made = [call.get("function") for call in first.get("tool_calls", [])]
    is_bare_call = other.get("content", "") is None
    return is_bare_call and all(call.get("function") not in made for call in other["tool_calls"])
