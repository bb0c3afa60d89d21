"""The items of OpenAI's Responses API. Reasoning, text and calls that follow one another are one turn."""

from typing import Any

from rwx_lightning.logs.untrained import has_unfinished_status, is_masked, note_ending
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, as_list, decoded, take

ITEM_TYPES = ("message", "reasoning", "function_call", "function_call_output")


def messages(logged: Any, role_of_text: str = "user") -> list[Json]:
    """An `input` or an `output` as chat messages. It is a list of items, or a plain text."""
    items = decoded(logged)
    if not isinstance(items, list):
        if isinstance(logged, str):
            return [{"role": role_of_text, "content": logged}]
        raise RecordError("the record has neither `messages` nor a list of `input` items")

    chat: list[Json] = []
    turn: Json | None = None  # The turn that the next item may add to.
    turn_has_text = False
    for item in items:
        kind = item.get("type") or "message"
        message = _whole_message(item, kind)
        if message is not None:
            chat.append(message)
            turn = None
            continue
        # After a turn's text, only its calls can follow.
        if turn is None or (turn_has_text and kind in ("message", "reasoning")):
            turn = {"role": "assistant", "content": []}
            turn_has_text = False
            chat.append(turn)
        if kind == "message" and item.get("content"):
            turn_has_text = True
        _add_to_turn(turn, item, kind)
    return chat


def _whole_message(item: Json, kind: str) -> Json | None:
    """The item as a message of its own, or None if it is a part of an assistant's turn."""
    if kind in ("function_call_output", "custom_tool_call_output"):
        del item["type"]
        result = {"role": "tool", "tool_call_id": take(item, "call_id"), "content": take(item, "output")}
        return result | item
    comes_from_outside = kind == "item_reference" or kind.endswith("_output")  # Such as a screenshot.
    if "role" in item and (comes_from_outside or not _is_text_of_turn(item)):
        return {key: value for key, value in item.items() if key != "type"}
    if comes_from_outside:
        return {"role": "user", "content": [item]}
    return None


def _is_text_of_turn(item: Json) -> bool:
    """An assistant's message with calls of its own is OpenAI chat, and already a whole turn."""
    return str(item["role"]).strip().lower() == "assistant" and not item.get("tool_calls")


def _add_to_turn(turn: Json, item: Json, kind: str) -> None:
    if has_unfinished_status(item):
        note_ending(turn, item["status"])
    if is_masked(item):
        turn["weight"] = 0
    parts = turn["content"]
    if kind == "message":
        parts += as_list(take(item, "content", "parts", "text", "value") or [])
        _keep_fields(item, turn)
    elif kind in ("function_call", "custom_tool_call"):
        if "id" in item and "call_id" in item:  # The result names the call by its `call_id`.
            item["item_id"] = item.pop("id")
        parts.append(item | {"type": "tool_call"})
    elif kind == "reasoning":
        thoughts = take(item, "content") or take(item, "summary")
        if thoughts:
            parts += thoughts
            _keep_fields(item, turn)
        else:
            parts.append(item | {"type": "encrypted_reasoning"})
    else:  # A built-in tool, which ran on the server.
        parts.append(item)


def _keep_fields(item: Json, turn: Json) -> None:
    turn.update({key: value for key, value in item.items() if key not in ("type", "role", "content")})
