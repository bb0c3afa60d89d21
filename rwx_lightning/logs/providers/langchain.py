"""LangChain's messages and results, in Python and JavaScript, as it serialises them and as its tracers log them."""

from typing import Any

from rwx_lightning.logs.untrained import ending_of, note_ending
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list, take

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}


def as_chat(message: Json) -> Json:
    """A message of LangChain's as OpenAI chat has it. Any other message is returned as it is."""
    kind = message.get("type")
    if kind == "constructor" and "kwargs" in message:
        kind = message["id"][-1]  # The path of its class.
        fields = message["kwargs"]
    elif isinstance(message.get("data"), dict) and "role" not in message:  # As `messages_to_dict` writes it.
        fields = message["data"]
    else:
        fields = message
    role = fields.get("role") or _ROLES.get(str(kind).lower().removesuffix("chunk").removesuffix("message"))
    is_plain_chat = "role" in message and "additional_kwargs" not in message
    if role is None or is_plain_chat:
        return message

    chat = {key: value for key, value in fields.items() if key not in ("type", "tool_call_chunks")}
    chat["role"] = role
    calls = (chat.pop("tool_calls", None) or []) + (chat.pop("invalid_tool_calls", None) or [])
    if calls:
        chat["tool_calls"] = calls
    if role == "tool" and chat.get("status") == "error":  # "success" is only the default, and so says nothing.
        chat["is_error"] = True
    if usage := take(chat, "usage_metadata"):
        chat["usage"] = usage
    # These are what the API returned, with the arguments as the model wrote them.
    returned = chat.pop("additional_kwargs", None) or {}
    return chat | {key: value for key, value in returned.items() if value}


def unbatched(messages: Any) -> Any:
    """A chat model is called with a batch of conversations, and each run logs a batch of one."""
    if isinstance(messages, list) and len(messages) == 1 and isinstance(messages[0], list):
        return messages[0]
    return messages


def reply(result: Json) -> list[Json]:
    """The first generation of an `LLMResult`."""
    generations = as_list(unbatched(result["generations"]))
    if not generations:
        return []
    generation = generations[0]
    if generation.get("message"):
        turn = as_chat(generation["message"])
    else:
        turn = {"role": "assistant", "content": generation["text"]}
    note_ending(turn, ending_of(take(generation, "generation_info", "generationInfo") or {}))
    return [turn]
