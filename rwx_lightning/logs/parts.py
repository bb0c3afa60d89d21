"""Read a message whose content is a list of parts: text, thinking, tool calls, tool results, images and the like."""

from itertools import pairwise
from typing import Any

from rwx_lightning.logs.providers import gemini, wrapped_results
from rwx_lightning.logs.untrained import MASK_KEYS
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list, as_text, take
from rwx_lightning.tool_calls.parsing import written_call

_DOTNET_THOUGHT = "Microsoft.Extensions.AI.TextReasoningContent"
# The `type` of each kind of part, as the APIs and tracing libraries spell it.
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THOUGHT_PARTS = ("thinking", "reasoning", "reasoning_text", "summary_text", _DOTNET_THOUGHT)
_CALL_PARTS = ("tool_use", "tool_call", "tool-call", "function_call")
_RESULT_PARTS = ("tool_result", "tool_call_response", "tool-result")
_MEDIA_PARTS = ("image", "audio", "document", "blob", "uri")  # Also as `input_image` or `image_url`.

_TEXT_KEYS = ("text", "thinking", "reasoning", "refusal", "content", "value")


def typed_parts(parts: Any) -> Any:
    """What a message lists under `parts`. None of that is data to be shown as JSON, even if its kind is unknown."""
    if not isinstance(parts, list):
        return parts
    typed = []
    for part in map(gemini.typed_part, parts):
        if isinstance(part, dict) and not is_part(part, "user"):
            part = part | {"type": "unknown"}
        typed.append(part)
    return typed


def spread_parts(message: Json) -> list[Json]:
    """Move each part of the content to the message's field for its kind, in place.

    Tool results are messages of their own. They are returned, and have yet to be normalised.
    """
    texts: list[str] = []
    thoughts: list[str] = []
    results: list[Json] = []
    textless_parts: list[Json] = []
    listed_ids = _call_ids(message)
    for part in _parts_of(message):
        if isinstance(part, str):
            texts.append(part)
            continue
        kind = part.get("type", "text")
        fields = {key: value for key, value in part.items() if key != "type"}
        if kind in _CALL_PARTS and message["role"] == "assistant":
            is_listed_too = (fields.get("call_id") or fields.get("id")) in listed_ids  # As LangChain has it.
            if not is_listed_too:
                earlier_calls = message.get("tool_calls") or []
                message["tool_calls"] = [*earlier_calls, _as_call(fields)]
        elif kind in _RESULT_PARTS:
            results.append(_as_result(fields))
        elif kind in _TEXT_PARTS:
            text = _take_text(fields)
            if text is None:
                textless_parts.append(part)
            else:
                texts.append(text)
                _keep_fields(fields, message)
        elif kind in _THOUGHT_PARTS:
            thoughts.append(_take_text(fields) or "")
            _keep_fields(fields, message)
        else:
            message.setdefault("other_parts", []).append(part)

    # Their text is under a key that we do not know, or was not logged. Either way the student would not see it.
    for part in textless_parts:
        message_says_nothing = not (any(texts) or results or message.get("tool_calls"))
        part_holds_something = any(value for key, value in part.items() if key != "type")
        if message_says_nothing or part_holds_something:
            message.setdefault("other_parts", []).append(part)

    message["content"] = _joined(texts, message["role"])
    if any(thoughts):
        message["reasoning_content"] = "\n\n".join(thought for thought in thoughts if thought)
    return results


def _call_ids(message: Json) -> list[Any]:
    calls = as_list(message.get("tool_calls"))
    return [call["id"] for call in calls if isinstance(call, dict) and call.get("id")]


def _parts_of(message: Json) -> list[Json | str]:
    """The content as a list of parts. Other data, such as a tool's structured result or a number, becomes one text."""
    content = message["content"]
    role = message["role"]
    if role != "tool" and isinstance(content, list):
        content = [gemini.typed_part(item) for item in content]
    if is_part(content, role):
        return [content]
    if not isinstance(content, list):
        return [as_text(content)]
    if role == "tool" and all(isinstance(item, str) for item in content):
        return [as_text(content)]
    if all(isinstance(item, str) or is_part(item, role) for item in content):
        return content
    if role == "assistant" and all(isinstance(item, dict) for item in content) and any(map(_is_known_part, content)):
        return typed_parts(content)
    return [as_text(message["content"])]


def _is_known_part(item: Json) -> bool:
    return item.get("type") in (*_TEXT_PARTS, *_THOUGHT_PARTS, *_CALL_PARTS)


def is_part(value: Any, role: str) -> bool:
    if not isinstance(value, dict):
        return False
    if role != "tool":
        return isinstance(value.get("type"), str) or value.get("text") is not None or value.keys() == {"text"}
    # A tool's own data may have a `type` too, as in `{"type": "flight"}`, so only known kinds count.
    kind = str(value.get("type"))
    if kind in _TEXT_PARTS:
        return "text" in value or "content" in value or value.keys() == {"type", "value"}
    return kind in _RESULT_PARTS or kind.removeprefix("input_").removesuffix("_url") in _MEDIA_PARTS


def _as_call(fields: Json) -> Json:
    """LLaMA-Factory writes the call as JSON text under `value`. Elsewhere, the part's own fields are the call."""
    if "value" in fields:
        return written_call(as_text(fields["value"])) or fields
    return fields


def _as_result(fields: Json) -> Json:
    call_id = take(fields, "tool_use_id", "toolCallId", "id")
    content = take(fields, "content", "response", "result", "output", "value")
    return fields | {"role": "tool", "tool_call_id": call_id} | wrapped_results.unwrapped(content)


def _take_text(fields: Json) -> str | None:
    """Remove a part's text under all of its keys, and return the first that is not empty. None means it has no key."""
    candidates = [fields.pop(key) for key in _TEXT_KEYS if fields.get(key) is not None]
    if not candidates:
        return None
    for text in candidates:
        if isinstance(text, dict):  # As OpenAI's Assistants API and .NET's libraries have it.
            inner = text.get("value", text.get("text"))
            if isinstance(inner, str):
                return inner
        if text:
            return as_text(text)
    return ""


def _keep_fields(fields: Json, message: Json) -> None:
    """Move what else a part says to its message. An empty value is dropped, except a mask, where 0 has a meaning."""
    for key, value in fields.items():
        if value or key in MASK_KEYS:
            message.setdefault(key, value)


def _joined(texts: list[str], role: str) -> str | None:
    """An assistant's texts are one stream. Those of others get a line break where two words would run together."""
    if not texts:
        return None
    if role == "assistant":
        return "".join(texts)
    pieces = [texts[0]]
    for previous, text in pairwise(texts):
        if not (previous[-1:].isspace() or text[:1].isspace()):
            pieces.append("\n")
        pieces.append(text)
    return "".join(pieces)
