"""One spelling for messages, calls and tools, whatever format they came from. Each function works in place."""

import json
import re
from itertools import pairwise
from typing import Any

from pydantic_core import from_json

from rwx_lightning.sessions.schema import Json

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
_WRITTEN_CALL = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*"(?:arguments|parameters)"\s*:\s*(.*)', re.DOTALL)


class RecordError(ValueError):
    """A fault in one record. The reader adds its place; the message never quotes its text."""


def decoded(value: Any) -> Any:
    """Logs often hold JSON as a string, sometimes twice over."""
    while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            value = from_json(value)
        except ValueError:
            break
    return value


def json_object(arguments: str) -> Json | None:
    """A call's arguments, if they are one JSON object. No text at all is an empty one."""
    try:
        parsed = from_json(arguments.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_true(flag: Any) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes", "y", "on", "t")


def opts_out(fields: Json) -> bool:
    places = fields, fields.get("metadata")
    return any(is_true(place.get("opted_out")) for place in places if isinstance(place, dict))


def take(fields: Json, *names: str) -> Any:
    """Remove and return the first of several spellings of a field."""
    return next((fields.pop(name) for name in names if fields.get(name) is not None), None)


def normal_tools(tools: Any) -> Any:
    """As OpenAI chat has them. A provider's built-in tool has no schema to move."""
    if not isinstance(tools := decoded(tools), list):
        return tools or None
    for index, tool in enumerate(map(decoded, tools)):
        if isinstance(tool, dict) and "function" not in tool and tool.get("type") in (None, "function", "custom"):
            tool = {"parameters" if key in ("input_schema", "inputSchema") else key: tool[key] for key in tool}
            tool = {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}
        tools[index] = tool
    return tools


def normal_messages(messages: Any) -> list[Json]:
    if not isinstance(messages := decoded(messages), list):
        raise RecordError("messages: not a list")
    normal: list[Json] = []
    for index, message in enumerate(messages):
        try:
            if not isinstance(message, dict):
                raise RecordError("not an object")
            role = str(message.get("role"))
            message["role"] = role = _ROLES.get(role) or _ROLES.get(role.strip().lower(), role)
            if "parts" in message and not message.get("content"):
                message["content"] = message.pop("parts")
            content = message.setdefault("content", None)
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
    return normal


def _known(role: str) -> str:
    return role if role in _ROLES else "unknown role's"


def _read_parts(message: Json) -> list[Json]:
    """Spread a list of parts over the message's fields. Returns the tool results among them, as messages."""
    parts, results = message["content"], []
    texts: list[str] = []
    thoughts: list[str] = []
    if not (isinstance(parts, list) and all(isinstance(part, str) or _is_part(part, message) for part in parts)):
        parts = [parts if _is_part(parts, message) else as_text(parts)]  # A tool's structured result, or a number.
    elif message["role"] == "tool" and all(isinstance(part, str) for part in parts):
        parts = [as_text(parts)]
    for part in ({"text": part} if isinstance(part, str) else part for part in parts):
        kind = part.get("type", "text")
        rest = {key: value for key, value in part.items() if key != "type"}
        if kind in _CALL_PARTS and message["role"] == "assistant":
            message["tool_calls"] = [*(message.get("tool_calls") or []), rest]
        elif kind in _RESULT_PARTS:
            answered = take(rest, "tool_use_id", "toolCallId", "id")
            content = take(rest, "content", "response", "result", "output")
            results += normal_messages([rest | {"role": "tool", "tool_call_id": answered, "content": content}])
        elif kind in _TEXT_PARTS + _THOUGHT_PARTS:
            text = as_text(take(rest, "text", "thinking", "reasoning", "refusal", "content") or "")
            (texts if kind in _TEXT_PARTS else thoughts).append(text)
            message.update({key: value for key, value in rest.items() if value and key not in message})
        else:
            message.setdefault("other_parts", []).append(part)
    if message["role"] != "assistant":  # Its parts are one stream. Others' must not run together into one word.
        texts[1:] = [
            text if text[:1].isspace() or last[-1:].isspace() else f"\n{text}" for last, text in pairwise(texts)
        ]
    message["content"] = "".join(texts) if texts else None
    if any(thoughts):
        message["reasoning_content"] = "\n\n".join(filter(None, thoughts))
    return results


def _is_part(part: Any, message: Json) -> bool:
    if not isinstance(part, dict):
        return False
    if message["role"] != "tool":
        return isinstance(part.get("type"), str) or "text" in part
    # A tool's own data may have a `type` too.
    kind = str(part.get("type"))
    is_media = kind.removeprefix("input_").removesuffix("_url") in ("image", "audio", "document", "blob", "uri")
    return is_media or kind in _RESULT_PARTS or (kind in _TEXT_PARTS and ("text" in part or "content" in part))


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


def _read_turn(message: Json) -> None:
    content = message["content"]
    if isinstance(content, str) and "think>" in content:
        thought, closed, rest = content.partition("</think>")
        # Where the prompt opens the block, only its end is logged.
        opened_by_prompt = closed and "reasoning_content" not in message and "<think>" not in thought
        is_mentioned = thought[-1:] in (" ", "`", '"', "'") and not rest.startswith("\n")
        if (opened_by_prompt and not is_mentioned) or thought.lstrip().startswith("<think>"):
            content = message["content"] = rest.lstrip("\n")
            if (thought := thought.lstrip().removeprefix("<think>").strip("\n")).strip():
                message.setdefault("reasoning_content", thought)
    if calls := decoded(message.get("tool_calls")):
        message["tool_calls"] = [_normal_call(call) for call in (calls if isinstance(calls, list) else [calls])]
        return
    message.pop("tool_calls", None)
    if isinstance(content, str) and "</tool_call>" in content[-20:]:
        _read_tagged_calls(message)


def _normal_call(call: Any) -> Json:
    if not isinstance(call, dict):
        raise RecordError("tool_calls: a call is not an object")
    if not isinstance(function := call.get("function"), dict):
        source = call.pop("custom", call)
        name = take(source, "name", "function_name", "toolName")
        call["function"] = function = {"name": name, "arguments": take(source, "arguments", "input", "args")}
        call["id"], call["type"] = take(call, "call_id", "tool_call_id", "toolCallId", "id"), "function"
    if not isinstance(arguments := function.get("arguments"), str):
        function["arguments"] = as_text({} if arguments is None else arguments)
    call["type"] = call.get("type") or "function"
    return call


def written_call(text: str) -> Json | None:
    """A call written as `{"name": ..., "arguments": ...}`. Broken arguments are kept as they are."""
    if isinstance(call := decoded(text), dict) and isinstance(call.get("name"), str):
        return _normal_call(call | {"arguments": take(call, "arguments", "parameters")})
    match = _WRITTEN_CALL.match(text)
    return _normal_call({"name": match[1], "arguments": match[2].rstrip().removesuffix("}")}) if match else None


def _read_tagged_calls(message: Json) -> None:
    """A server that could not parse a call leaves it at the end of the content."""
    text, *blocks = message["content"].split("<tool_call>")
    closed = [block.rstrip().removesuffix("</tool_call>") for block in blocks]
    calls = [written_call(block) for block in closed if "</tool_call>" not in block]
    if calls and len(calls) == len(blocks) and all(calls):
        message["content"], message["tool_calls"] = text.rstrip() or None, calls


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
