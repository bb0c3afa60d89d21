"""A prompt with a `completion`, or with `chosen` and `rejected`: as text or as messages."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from rwx_lightning.logs.normalise import normal_messages
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError, is_true, take


def matches(record: Json) -> bool:
    is_pair = all(isinstance(record.get(key), str | list | dict) for key in ("chosen", "rejected"))
    if not (conversation := record.get("messages", record.get("conversations"))):
        return is_pair or record.keys() >= {"prompt", "completion"}
    # Beside a finished conversation, these are a session's own fields, unless it only repeats the chosen side.
    last = conversation[-1] if is_pair and isinstance(conversation, list) else None
    awaits_reply = isinstance(last, dict) and last.get("role", last.get("from")) in (
        "user",
        "human",
        "tool",
        "observation",
    )
    return is_pair and "outcome" not in record and (awaits_reply or conversation == record["chosen"])


def _messages(value: Any, role: str) -> list[Json]:
    if isinstance(value, str):
        return normal_messages([{"role": role, "content": value}])
    listed = [value] if isinstance(value, dict) else value or []
    return normal_messages(
        [{"role": m.pop("from"), "content": m.pop("value")} | m if "from" in m else m for m in listed]
    )


def read(record: Json) -> Iterator[Item]:
    if isinstance(record.get("instruction"), str):  # Alpaca's layout.
        record["instruction"] = "\n".join(filter(None, [record["instruction"], record.pop("input", None)]))
    earlier = [
        m
        for asked, said in record.pop("history", None) or []
        for m in _messages(asked, "user") + _messages(said, "assistant")
    ]
    prompt = earlier + _messages(take(record, "prompt", "question", "instruction", "conversations", "messages"), "user")
    record.pop("messages", None)  # Beside a prompt, it repeats the chosen side.
    chosen = _messages(take(record, "chosen", "completion"), "assistant")
    rejected = _messages(record.pop("rejected", None), "assistant")
    system = _messages(take(record, "system") or None, "system")
    if chosen and chosen[0]["role"] != "assistant":  # Each side is a whole conversation.
        system = system or [message for message in prompt if message["role"] == "system" != chosen[0]["role"]]
        prompt = [
            same for same, _ in takewhile(lambda both: both[0] == both[1], zip(chosen[:-1], rejected, strict=False))
        ]
        chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
    if not (prompt and chosen and all(side[0]["role"] == "assistant" for side in (chosen, rejected) if side)):
        raise RecordError("it needs a `prompt`, and each side must go on from it with the assistant's turn")
    prompt = [message | {"weight": 0} if message["role"] == "assistant" else message for message in system + prompt]
    chosen[0] |= {"rejected": rejected} if rejected else {}
    outcome = "success" if rejected or is_true(record.get("label", True)) else "failure"
    yield {"outcome": outcome} | record | {"messages": prompt + chosen}
