"""The items of OpenAI's Responses API. Reasoning, text and calls that follow one another are one turn."""

from typing import Any

from rwx_lightning.logs.untrained import has_unfinished_status, is_masked, note_ending
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, decoded, take

ITEM_TYPES = ("message", "reasoning", "function_call", "function_call_output")


def messages(items: Any, role_of_text: str = "user") -> list[Json]:
    if isinstance(items, str) and not isinstance(decoded(items), list):
        return [{"role": role_of_text, "content": items}]
    if not isinstance(items := decoded(items), list):
        raise RecordError("the record has neither `messages` nor a list of `input` items")
    found: list[Json] = []
    turn: Json | None = None
    has_text = False
    for item in items:
        kind = item.get("type") or "message"
        if kind in ("function_call_output", "custom_tool_call_output"):
            del item["type"]
            turn = None
            found.append(
                {"role": "tool", "tool_call_id": take(item, "call_id"), "content": take(item, "output")} | item
            )
        elif kind == "item_reference" or kind.endswith("_output") or ("role" in item and not _is_text_item(item)):
            turn = None
            fields = {key: value for key, value in item.items() if key != "type"}
            found.append(fields if "role" in item else {"role": "user", "content": [item]})
        else:
            if turn is None or (kind in ("message", "reasoning") and has_text):
                found.append(turn := {"role": "assistant", "content": []})
                has_text = False
            has_text |= kind == "message" and bool(item.get("content"))
            _add(turn, kind, item)
    return found


def _is_text_item(item: Json) -> bool:
    """An assistant's message with calls of its own is OpenAI chat, and already a whole turn."""
    return str(item["role"]).strip().lower() == "assistant" and not item.get("tool_calls")


def _add(turn: Json, kind: str, item: Json) -> None:
    parts = turn["content"]
    if has_unfinished_status(item):
        note_ending(turn, item["status"])
    if is_masked(item):
        turn["weight"] = 0
    if kind == "message":
        content = take(item, "content", "parts", "text", "value") or []
        parts += content if isinstance(content, list) else [content]
    elif kind in ("function_call", "custom_tool_call"):
        own_id = {"item_id": item.pop("id")} if "id" in item and "call_id" in item else {}
        parts.append(item | own_id | {"type": "tool_call"})
        return
    elif kind == "reasoning":
        thoughts = take(item, "content") or take(item, "summary")
        parts += thoughts or [item | {"type": "encrypted_reasoning"}]
        if not thoughts:
            return
    else:  # A built-in tool, which ran on the server.
        parts.append(item)
        return
    turn.update({key: value for key, value in item.items() if key not in ("type", "role", "content")})
