"""ShareGPT as LLaMA-Factory writes it: `from` and `value`, with calls and tools as JSON strings."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.formats import api
from rwx_lightning.logs.normalise import normal_messages
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_text, decoded, take
from rwx_lightning.tool_calls import parsing

_MEDIA = {"images": "image", "videos": "video", "audios": "audio"}  # A record's list, and its placeholder's name.


def matches(record: Json) -> bool:
    if "messages" not in record:
        return "conversations" in record
    has_media = any(record.get(key) for key in _MEDIA)
    return has_media or isinstance(record.get("tools"), str) or isinstance(record.get("label"), bool)


def read(record: Json) -> Iterator[Item]:
    messages: list[Json] = []
    system_prompt = take(record, "system")
    if system_prompt:
        messages.append({"role": "system", "content": system_prompt})
    for logged in decoded(take(record, "messages", "conversations")):
        fields = decoded(logged)
        role = str(take(fields, "from", "role")).strip().lower()
        value = take(fields, "value", "content", "text")
        if role == "function_call":
            messages.append(fields | _turn_of_calls(value))
        elif role in ("observation", "tool") and "tool_call_id" not in fields:
            for result in _results(value, _calls_awaiting_results(messages)):
                messages.append(fields | {"role": "tool", "content": result})
        else:
            messages.append(fields | {"role": role, "content": value})

    for key, kind in _MEDIA.items():
        if record.get(key):
            other_parts = _message_that_shows(kind, messages).setdefault("other_parts", [])
            other_parts.extend({"type": kind, "source": source} for source in record.pop(key))
    for key in ("kto_tag", "label"):
        if isinstance(record.get(key), bool):
            is_good = record.pop(key)
            record.setdefault("outcome", "success" if is_good else "failure")
    yield from api.read(record | {"messages": messages})


def _turn_of_calls(value: Any) -> Json:
    """A turn of calls, perhaps with thinking and words. One whose calls cannot be made out is context."""
    as_written = {"role": "assistant", "content": as_text(value)}
    parsed = decoded(value)
    if isinstance(parsed, list):
        parsed = [decoded(call) for call in parsed]
    text = as_text(parsed)
    thinking = ""
    if not isinstance(parsed, dict | list):
        length = parsing.thinking_length(text)
        thinking, text = text[:length], text[length:]
        if parsing.CALL_TAG in text:  # `normal_messages` reads tagged calls, in every format.
            return as_written

    words, calls = parsing.bare_calls(text)
    if not calls:
        return as_written | {"weight": 0}
    content = thinking + words.lstrip()
    return as_written | {"content": content or None, "tool_calls": calls}


def _calls_awaiting_results(messages: list[Json]) -> int:
    """How many calls the last message makes. Calls in its text are read as they would be before a result."""
    answered = normal_messages([*messages[-1:], {"role": "tool"}])
    return sum(len(message.get("tool_calls", [])) for message in answered)


def _results(observation: Any, calls: int) -> list[Any]:
    """One observation holds the results of all parallel calls, between tags or as a JSON list."""
    if isinstance(observation, str):
        tagged = parsing.tagged_results(observation)
        if tagged is not None:
            return tagged
    if calls > 1:
        results = decoded(observation)
        if isinstance(results, list) and len(results) == calls:
            return [as_text(result) for result in results]
    return [observation]


def _message_that_shows(kind: str, messages: list[Json]) -> Json:
    """The first message with a placeholder such as `<image>`, or else the first of all."""
    for message in messages:
        if f"<{kind}>" in str(message["content"]):
            return message
    return messages[0]
