"""The logs of inspect_ai. Each epoch of a sample is a session, and its scores are the outcome."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.formats import tau
from rwx_lightning.logs.untrained import note_ending
from rwx_lightning.sessions.calls import IDS_RECUR, Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import take

_ATTACHMENT = "attachment://"
# The letters are correct, partly correct, incorrect, and no answer.
_NAMED_SCORES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def matches(record: Json) -> bool:
    return isinstance(record.get("eval"), dict) and "task" in record["eval"] and "messages" not in record


def read(record: Json) -> Iterator[Item]:
    """The sample's `target` is the answer key, and is left out."""
    task = record["eval"]["task"]
    for sample in record.get("samples") or []:
        attachments = sample.get("attachments") or {}
        messages = [_message(message) for message in _resolved(sample["messages"], attachments)]
        model_events = _events_of(messages, sample)
        _note_endings(messages, [event.get("output") for event in model_events], sample.get("output"))
        tools = {tool["name"]: _tool(tool) for event in model_events for tool in event.get("tools") or []}
        scores = {name: score.get("value") for name, score in (sample.get("scores") or {}).items()}
        yield {
            "id": f"{task}/{sample['id']}/{sample.get('epoch', 1)}",
            "group": f"{task}/{sample['id']}",
            "outcome": _outcome(scores, sample),
            "model": record["eval"].get("model"),
            "scores": scores,
            "tools": _resolved(list(tools.values()), attachments),
            "messages": messages,
            IDS_RECUR: True,
        }


def _resolved(value: Any, attachments: Json) -> Any:
    """A long text is stored once, and referred to by its hash."""
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments[value.removeprefix(_ATTACHMENT)]
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return value


def _message(message: Json) -> Json:
    if isinstance(message["content"], list):
        message["content"] = [_part(part) for part in message["content"]]
    if message["role"] == "user":
        message.pop("tool_call_id", None)  # The calls whose images the message carries.
    elif message["role"] == "tool":
        error = take(message, "error")
        message["name"] = take(message, "function")
        message["is_error"] = error is not None
        if error:  # This is what the model is shown.
            message["content"] = f"Error: {error['message']}"
    elif message["role"] == "assistant":
        calls = take(message, "tool_calls") or []
        message["tool_calls"] = [{"id": c["id"], "name": c["function"], "arguments": c["arguments"]} for c in calls]
        # The arguments that could not be parsed are lost, and a turn from the data set is not the model's.
        if message.get("source") == "input" or any(call.get("parse_error") for call in calls):
            message["weight"] = 0
    return message


def _part(part: Json) -> Json:
    if part["type"] == "tool_use":
        return part | {"type": "server_tool_use"}
    if part["type"] == "reasoning":
        readable = part.get("summary") if part.get("redacted") else part.get("reasoning") or part.get("summary")
        return {"type": "reasoning", "text": readable or ""}
    return part


def _turn_of(output: Json | None) -> Json:
    """The first choice of a model's output, as its message together with its `stop_reason`."""
    choice, *_ = (output or {}).get("choices") or [{}]
    return choice.get("message", {}) | {"stop_reason": choice.get("stop_reason")}


def _events_of(messages: list[Json], sample: Json) -> list[Json]:
    """The calls to the model that wrote these messages, and not those of a grader. Old logs have no ids to tell by."""
    ids = {message.get("id") for message in messages}
    events = [event for event in sample.get("events") or [] if event.get("event") == "model"]
    return [event for event in events if _turn_of(event.get("output")).get("id") in ids]


def _note_endings(messages: list[Json], outputs: list[Any], last_output: Json | None) -> None:
    turns = [message for message in messages if message["role"] == "assistant"]
    endings = {turn["id"]: turn["stop_reason"] for turn in map(_turn_of, outputs) if turn.get("id")}
    for turn in turns:
        ending = endings.get(turn.get("id"))
        if ending is None and turn is turns[-1]:
            ending = _turn_of(last_output)["stop_reason"]
        if ending != "unknown":  # The provider did not say.
            note_ending(turn, ending)


def _tool(tool: Json) -> Json:
    return {key: tool[key] for key in ("name", "description", "parameters") if key in tool}


def _outcome(scores: Json, sample: Json) -> str | None:
    """A success needs full marks from every scorer. A score that is not between 0 and 1 gives no outcome."""
    if sample.get("error"):
        return "incomplete"
    values: list[Any] = []
    for score in scores.values():
        values += score.values() if isinstance(score, dict) else [score]
    rewards = [reward for reward in map(_reward, values) if reward is not None]
    if not rewards or len(rewards) < len(values):
        return None
    return tau.outcome(min(rewards))


def _reward(value: Any) -> float | None:
    try:
        reward = float(_NAMED_SCORES.get(str(value).lower(), value))
    except (TypeError, ValueError):
        return None
    return reward if 0 <= reward <= 1 else None
