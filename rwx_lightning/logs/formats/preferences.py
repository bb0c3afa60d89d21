"""A prompt with a `completion`, or with `chosen` and `rejected`: as text or as messages."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.normalise import normal_messages
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, is_true, take

_ROLES_THAT_AWAIT_A_REPLY = ("user", "human", "tool", "observation")


def matches(record: Json) -> bool:
    is_pair = all(isinstance(record.get(key), str | list | dict) for key in ("chosen", "rejected"))
    conversation = record.get("messages", record.get("conversations"))
    if not conversation:
        return is_pair or record.keys() >= {"prompt", "completion"}
    if not is_pair or "outcome" in record:
        return False
    # Beside a finished conversation, `chosen` and `rejected` are a session's own fields, unless it repeats `chosen`.
    return _awaits_reply(conversation) or conversation == record["chosen"]


def _awaits_reply(conversation: Any) -> bool:
    if not isinstance(conversation, list):
        return False
    last = conversation[-1]
    return isinstance(last, dict) and last.get("role", last.get("from")) in _ROLES_THAT_AWAIT_A_REPLY


def read(record: Json) -> Iterator[Item]:
    prompt = _take_prompt(record)
    chosen = _messages(take(record, "chosen", "completion"), "assistant")
    rejected = _messages(record.pop("rejected", None), "assistant")
    system = _messages(take(record, "system") or None, "system")

    if chosen and chosen[0]["role"] != "assistant":  # Each side is a whole conversation, and starts with the prompt.
        if not system and chosen[0]["role"] != "system":
            system = [message for message in prompt if message["role"] == "system"]
        prompt = _shared_start(chosen[:-1], rejected)
        chosen = chosen[len(prompt) :]
        rejected = rejected[len(prompt) :]
    sides_start_with_turn = all(side[0]["role"] == "assistant" for side in (chosen, rejected) if side)
    if not (prompt and chosen and sides_start_with_turn):
        raise RecordError("it needs a `prompt`, and each side must go on from it with the assistant's turn")

    prompt = system + prompt
    for message in prompt:
        if message["role"] == "assistant":
            message["weight"] = 0
    if rejected:
        chosen[0]["rejected"] = rejected
    outcome = "success" if rejected or is_true(record.get("label", True)) else "failure"
    yield {"outcome": outcome} | record | {"messages": prompt + chosen}


def _take_prompt(record: Json) -> list[Json]:
    """Remove and return the messages before the reply. Alpaca's layout has `history`, `instruction` and `input`."""
    if isinstance(record.get("instruction"), str):
        texts = [record["instruction"], record.pop("input", None)]
        record["instruction"] = "\n".join(text for text in texts if text)
    prompt = []
    for question, answer in record.pop("history", None) or []:
        prompt += _messages(question, "user")
        prompt += _messages(answer, "assistant")
    prompt += _messages(take(record, "prompt", "question", "instruction", "conversations", "messages"), "user")
    record.pop("messages", None)  # Beside a prompt, it repeats the chosen side.
    return prompt


def _messages(value: Any, role_of_text: str) -> list[Json]:
    """Normal messages, from a text, one message, a list of messages or nothing."""
    if isinstance(value, str):
        value = [{"role": role_of_text, "content": value}]
    elif isinstance(value, dict):
        value = [value]
    messages = []
    for message in value or []:
        if "from" in message:  # ShareGPT's spelling.
            spoken = {"role": message.pop("from"), "content": message.pop("value")}
            message = spoken | message
        messages.append(message)
    return normal_messages(messages)


def _shared_start(chosen: list[Json], rejected: list[Json]) -> list[Json]:
    shared = []
    for chosen_message, rejected_message in zip(chosen, rejected, strict=False):
        if chosen_message != rejected_message:
            break
        shared.append(chosen_message)
    return shared
