"""Small messages to try a chat template on, which is how its habits are learned.

Their texts start with Z, as in `Zrequest`, so that they can be found again in a rendering and cannot be taken for the
template's own words.
"""

from typing import Any

ChatMessage = dict[str, Any]  # A message as templates read it.

SHORT_ID = 9  # Mistral's templates insist on call ids of nine letters or digits.


def example_call(arguments: Any, name: str = "look_up") -> ChatMessage:
    call_id = name.ljust(SHORT_ID, "0")[:SHORT_ID]
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def example_turn(*calls: ChatMessage) -> ChatMessage:
    return {"role": "assistant", "content": "", "tool_calls": list(calls)}


def example_result(call: ChatMessage, content: str) -> ChatMessage:
    return {"role": "tool", "content": content, "tool_call_id": call["id"], "name": call["function"]["name"]}


EXAMPLE_REQUEST: ChatMessage = {"role": "user", "content": "Zrequest"}
