"""Read messages and tools from attributes such as `gen_ai.prompt.0.role`, where a list was spread over many keys."""

from typing import Any

from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded, take

# OpenInference names each entry once more after its number: `llm.input_messages.0.message.role`.
_ENTRY_NAMES = ("message.", "message_content.", "tool_call.", "tool.", "function.")


def entries(attributes: Json, prefix: str) -> list[Json]:
    """The attributes `PREFIX.0.NAME`, `PREFIX.1.NAME` and so on, as a list of objects."""
    entries_by_number: dict[int, Json] = {}
    for key in attributes:
        if not key.startswith(prefix):
            continue
        number, _, name = key.removeprefix(f"{prefix}.").partition(".")
        if number.isdecimal():
            for entry_name in _ENTRY_NAMES:
                name = name.removeprefix(entry_name)
            entries_by_number.setdefault(int(number), {})[name] = attributes[key]
    return [entries_by_number[number] for number in sorted(entries_by_number)]


def messages(attributes: Json, prefix: str) -> list[Json]:
    return [_message(entry) for entry in entries(attributes, prefix)]


def _message(entry: Json) -> Json:
    message = {key: value for key, value in entry.items() if not key.startswith(("tool_calls.", "contents."))}
    calls = entries(entry, "tool_calls")
    name = take(message, "function_call.name", "function_call_name")
    if name:
        calls = [{"name": name, "arguments": take(message, "function_call.arguments", "function_call_arguments_json")}]
    if calls:
        message["tool_calls"] = calls
    parts = entries(entry, "contents") or _parts_in_text(message)
    if parts:
        message["content"] = parts
    message.setdefault("content", None)
    return message


def _parts_in_text(message: Json) -> Any:
    """A message may hold its list of parts as JSON text. A tool's result stays text, whatever it looks like."""
    if message.get("role") == "tool":
        return None
    parts = decoded(message.get("content"))
    if isinstance(parts, list) and all(isinstance(part, dict) and "type" in part for part in parts):
        return None if any("function" in part for part in parts) else parts  # Those are calls.
    return None
