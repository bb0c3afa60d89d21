"""One spelling for messages and calls, whatever format they came from. Each function works in place."""

from itertools import pairwise
from typing import Any

from rwx_lightning.logs.untrained import MASK_KEYS, is_cut_off, is_masked
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, as_text, decoded, is_true, take
from rwx_lightning.tool_calls import parsing

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")} | {
    **dict.fromkeys(("gpt", "ai", "model", "agent"), "assistant"),
    **dict.fromkeys(("function", "observation", "ipython"), "tool"),
    "human": "user",
}
_PLAIN_KEYS = {"role", "content", "name", "tool_call_id", "is_error", "tool_calls"}
_OPTIONAL_KEYS = {"hint", "faulty_span", "reasoning_content", "reasoning", "is_bad_turn", "weight", "function_call"}
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THOUGHT_PARTS = ("thinking", "reasoning", "reasoning_text", "summary_text")
_CALL_PARTS = ("tool_use", "tool_call", "tool-call")
_RESULT_PARTS = ("tool_result", "tool_call_response", "tool-result")
_TEXT_KEYS = ("text", "thinking", "reasoning", "refusal", "content", "value")
_NO_ARGUMENTS = ("", "null", "None", "undefined")


def normal_messages(messages: Any) -> list[Json]:
    if not isinstance(messages := decoded(messages), list):
        raise RecordError("messages: not a list")
    normal: list[Json] = []
    for index, message in enumerate(messages):
        try:
            if not (isinstance(message, dict) or isinstance(message := decoded(message), dict)):
                raise RecordError("not an object")
            role = str(message.get("role"))
            message["role"] = role = _ROLES.get(role) or _ROLES.get(role.strip().lower(), role)
            if "parts" in message and not message.get("content"):
                message["content"] = message.pop("parts")
            if "content" not in message:
                message["content"] = take(message, "text", "value")
            content = message["content"]
            results: list[Json] = []
            if content is not None and not isinstance(content, str):
                results = _read_parts(message)
                if results and not any(message.get(key) for key in ("content", "other_parts", "tool_calls")):
                    results[0].update({key: value for key, value in message.items() if key not in results[0]})
                    normal += results
                    continue
            if not _PLAIN_KEYS.issuperset(message):
                _read_fields(message)
            if role == "assistant":
                _read_turn(message)
            elif message.pop("tool_calls", None):
                raise RecordError(f"`tool_calls` is on a {_known(role)} message; move it to the assistant's turn")
            normal += [message, *results] if role == "assistant" else [*results, message]
        except RecordError as error:
            raise RecordError(f"messages[{index}]: {error}") from None
    for index, message in enumerate(normal):
        if message["role"] == "assistant" and parsing.CALL_TAG in (message["content"] or ""):
            _read_tagged_calls(message, normal[index + 1] if index + 1 < len(normal) else None)
    return normal


def _known(role: str) -> str:
    return role if role in _ROLES else "unknown role's"


def _read_parts(message: Json) -> list[Json]:
    """Spread a list of parts over the message's fields. Returns the tool results among them, as messages."""
    parts, results = message["content"], []
    texts: list[str] = []
    thoughts: list[str] = []
    textless: list[Json] = []
    if not (isinstance(parts, list) and all(isinstance(part, str) or _is_part(part, message) for part in parts)):
        parts = [parts if _is_part(parts, message) else as_text(parts)]  # A tool's structured result, or a number.
    elif message["role"] == "tool" and all(isinstance(part, str) for part in parts):
        parts = [as_text(parts)]
    for part in ({"text": part} if isinstance(part, str) else part for part in parts):
        kind = part.get("type", "text")
        rest = {key: value for key, value in part.items() if key != "type"}
        if kind in _CALL_PARTS and message["role"] == "assistant":
            call = parsing.written_call(as_text(rest["value"])) if "value" in rest else None
            message["tool_calls"] = [*(message.get("tool_calls") or []), call or rest]
        elif kind in _RESULT_PARTS:
            answered = take(rest, "tool_use_id", "toolCallId", "id")
            content = take(rest, "content", "response", "result", "output", "value")
            results += normal_messages([rest | {"role": "tool", "tool_call_id": answered, "content": content}])
        elif kind in _TEXT_PARTS + _THOUGHT_PARTS:
            text = _take_text(rest)
            if text is None and kind in _TEXT_PARTS:
                textless.append(part)
                continue
            (texts if kind in _TEXT_PARTS else thoughts).append(text or "")
            kept = {key: value for key, value in rest.items() if value or key in MASK_KEYS}
            message.update({key: value for key, value in kept.items() if key not in message})
        else:
            message.setdefault("other_parts", []).append(part)
    # Their text is under a key that we do not know, or was not logged. Either way the student would not see it.
    says_nothing = not (any(texts) or results or message.get("tool_calls"))
    if unread := [part for part in textless if says_nothing or any(part[key] for key in part.keys() - {"type"})]:
        message.setdefault("other_parts", []).extend(unread)
    if message["role"] != "assistant":  # Its parts are one stream. Others' must not run together into one word.
        texts[1:] = [
            text if text[:1].isspace() or last[-1:].isspace() else f"\n{text}" for last, text in pairwise(texts)
        ]
    message["content"] = "".join(texts) if texts else None
    if any(thoughts):
        message["reasoning_content"] = "\n\n".join(filter(None, thoughts))
    return results


def _take_text(part: Json) -> str | None:
    given = [part.pop(key) for key in _TEXT_KEYS if part.get(key) is not None]
    if not given:
        return None
    text = next(filter(None, given), "")
    if isinstance(text, dict) and isinstance(text.get("value"), str):  # As OpenAI's Assistants API has it.
        text = text["value"]
    return as_text(text)


def _is_part(part: Any, message: Json) -> bool:
    if not isinstance(part, dict):
        return False
    if message["role"] != "tool":
        return isinstance(part.get("type"), str) or "text" in part
    # A tool's own data may have a `type` too.
    kind = str(part.get("type"))
    is_media = kind.removeprefix("input_").removesuffix("_url") in ("image", "audio", "document", "blob", "uri")
    is_text = kind in _TEXT_PARTS and ("text" in part or "content" in part or part.keys() == {"type", "value"})
    return is_media or is_text or kind in _RESULT_PARTS


def _read_fields(message: Json) -> None:
    for field in _OPTIONAL_KEYS.intersection(message):
        value = message[field]
        if value is None or (isinstance(value, str) and not value.strip()):
            del message[field]
    for field in ("hint", "is_bad_turn", "faulty_span"):
        if message["role"] != "assistant" and message.get(field):
            raise RecordError(f"`{field}` is on a {_known(message['role'])} message; move it to the assistant's turn")
        if field in message and field != "is_bad_turn" and not is_true(message.get("is_bad_turn")):
            raise RecordError(f'`{field}` is on a turn that is not flagged; add "is_bad_turn": true or remove it')
    if message["role"] == "assistant":
        for field in ("reasoning", "thinking"):
            if "reasoning_content" not in message and isinstance(message.get(field), str) and message[field]:
                message["reasoning_content"] = message.pop(field)
        if "function_call" in message and not message.get("tool_calls"):
            message["tool_calls"] = [message.pop("function_call")]
        message["content"] = message["content"] or message.get("refusal") or message["content"]
        if is_masked(message) or is_cut_off(message):
            message["weight"] = 0


def _read_turn(message: Json) -> None:
    content = message["content"]
    if isinstance(content, str) and "think>" in content:
        length = parsing.thinking_length(content, may_be_open="reasoning_content" not in message)
        if length:
            message["content"] = content[length:].lstrip("\n")
        if (thought := parsing.without_tags(content[:length])).strip():
            message.setdefault("reasoning_content", thought)
    if "tool_calls" not in message:
        return
    if calls := decoded(message["tool_calls"]):
        message["tool_calls"] = [_normal_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    else:
        del message["tool_calls"]


def _normal_call(call: Any) -> Json:
    if not (isinstance(call, dict) or isinstance(call := decoded(call), dict)):
        raise RecordError("tool_calls: a call is not an object")
    if not isinstance(function := call.get("function"), dict):
        source = call.pop("custom", call)
        name = take(source, "name", "function_name", "toolName")
        call["function"] = function = {"name": name, "arguments": take(source, "arguments", "input", "args")}
        call["id"], call["type"] = take(call, "call_id", "tool_call_id", "toolCallId", "id"), "function"
    arguments = as_text(function.get("arguments"))
    function["arguments"] = "{}" if arguments.strip() in _NO_ARGUMENTS else arguments
    call["type"] = call.get("type") or "function"
    return call


def _read_tagged_calls(turn: Json, following: Json | None) -> None:
    """A server that could not parse a call leaves it in the content."""
    if "tool_calls" in turn:
        return
    is_answered = following is not None and (
        following["role"] == "tool" or (following["content"] or "").lstrip().startswith("<tool_response>")
    )
    if not (is_answered or parsing.is_meant_as_call(turn["content"], is_last=following is None)):
        return
    if found := parsing.tagged_calls(turn["content"]):
        turn["content"], turn["tool_calls"] = found.words or None, list(map(_normal_call, found.calls))
    elif is_answered:  # It was a call, and as text it would teach the model to spell the tag out.
        turn["weight"] = 0


def pair_results(messages: list[Json]) -> None:
    """Give ids to calls that have none, and to the results that answer them, by name or else in order."""
    waiting: list[Json] = []
    for index, message in enumerate(messages):
        if "tool_calls" in message:
            waiting = message["tool_calls"][:]
            for number, call in enumerate(waiting):
                # Mistral's templates insist on nine letters or digits.
                call["id"] = f"c{index:05}{number:03}" if call.get("id") in (None, "") else str(call["id"])
        elif message["role"] == "tool" and waiting:
            if (answered := message.get("tool_call_id")) is None:
                named = (call for call in waiting if call["function"].get("name") == message.get("name"))
                answered = next(named, waiting[0])["id"]
            message["tool_call_id"] = answered = str(answered)
            waiting = [call for call in waiting if call["id"] != answered]
