"""ShareGPT as LLaMA-Factory writes it: `from` and `value`, with calls and tools as JSON strings."""

import re
from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.formats import api
from rwx_lightning.logs.normalise import normal_messages
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_text, decoded, take
from rwx_lightning.tool_calls import parsing

_MEDIA = {"images": "image", "videos": "video", "audios": "audio"}


def matches(record: Json) -> bool:
    if "messages" not in record:
        return "conversations" in record
    has_media = any(record.get(key) for key in _MEDIA)
    return has_media or isinstance(record.get("tools"), str) or isinstance(record.get("label"), bool)


def read(record: Json) -> Iterator[Item]:
    messages: list[Json] = [{"role": "system", "content": system}] if (system := take(record, "system")) else []
    for turn in map(decoded, decoded(take(record, "messages", "conversations"))):
        role, value = str(take(turn, "from", "role")).strip().lower(), take(turn, "value", "content", "text")
        if role == "function_call":
            messages.append(turn | _calls(value))
        elif role in ("observation", "tool") and "tool_call_id" not in turn:
            answered = normal_messages([*messages[-1:], {"role": "tool"}])
            calls = sum(len(message.get("tool_calls", [])) for message in answered)
            messages += [turn | {"role": "tool", "content": result} for result in _results(value, calls)]
        else:
            messages.append(turn | {"role": role, "content": value})
    for key, kind in _MEDIA.items():
        if record.get(key):
            holder = next((message for message in messages if f"<{kind}>" in str(message["content"])), messages[0])
            holder.setdefault("other_parts", []).extend({"type": kind, "source": source} for source in record.pop(key))
    for key in ("kto_tag", "label"):
        if isinstance(record.get(key), bool):
            record.setdefault("outcome", "success" if record.pop(key) else "failure")
    yield from api.read(record | {"messages": messages})


def _calls(value: Any) -> Json:
    """A turn of calls, perhaps with thinking and words. One whose calls cannot be made out is context."""
    turn = {"role": "assistant", "content": as_text(value)}
    if isinstance(parsed := decoded(value), dict | list):
        thinking, text = "", as_text([decoded(call) for call in parsed] if isinstance(parsed, list) else parsed)
    else:
        length = parsing.thinking_length(text := as_text(parsed))
        thinking, text = text[:length], text[length:]
        if parsing.CALL_TAG in text:
            return turn
    words, calls = parsing.bare_calls(text)
    if not calls:
        return turn | {"weight": 0}
    return turn | {"content": thinking + words.lstrip() or None, "tool_calls": calls}


def _results(value: Any, calls: int) -> list[Any]:
    """One observation holds the results of all parallel calls."""
    if isinstance(value, str) and "</tool_response>" in value:
        return [part.strip("\n") for part in re.split(r"</?tool_response>", value) if part.strip()]
    listed = decoded(value) if calls > 1 else None
    return list(map(as_text, listed)) if isinstance(listed, list) and len(listed) == calls else [value]
