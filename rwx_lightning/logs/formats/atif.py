"""Harbor's Agent Trajectory Interchange Format. A step holds a turn together with what came back."""

from collections.abc import Iterator

from rwx_lightning.sessions.calls import IDS_RECUR, Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import take


def matches(record: Json) -> bool:
    return "steps" in record and "messages" not in record


def read(record: Json) -> Iterator[Item]:
    """Yield a session for each stretch between compactions, and for each embedded sub-agent."""
    run_id = take(record, "session_id")
    sub_agents = take(record, "subagent_trajectories") or []
    tools = take(record.get("agent") or {}, "tool_definitions")
    first, *later = _stretches(record.pop("steps"))
    names = {"id": record.get("trajectory_id") or run_id, "group": run_id, IDS_RECUR: True}
    for stretch in [first, *filter(_has_turn, later)]:
        yield names | record | stretch | {"tools": tools}
    for sub_agent in sub_agents:
        fields = {key: value for key, value in sub_agent.items() if value is not None}
        yield from read({"session_id": run_id} | fields)


def _stretches(steps: list[Json]) -> list[Json]:
    """Split the steps at each compaction. A stretch has its `messages`, and the `compaction` that ended it."""
    stretches: list[Json] = [{"messages": []}]
    for step in steps:
        stretch = stretches[-1]
        if _is_compaction(step):
            # What the step observed, the summary, replaces the history. Its own message is a note for the reader.
            stretch["compaction"] = step
            system_prompt = [dict(message) for message in stretch["messages"][:1] if message["role"] == "system"]
            stretches.append({"messages": system_prompt + _results(step, has_calls=False)})
        else:
            stretch["messages"] += _messages(step)
    return stretches


def _is_compaction(step: Json) -> bool:
    extra = step.get("extra") or {}
    context_management = extra.get("context_management") or {}
    return context_management.get("boundary") == "replace"


def _has_turn(stretch: Json) -> bool:
    return any(message["role"] == "assistant" for message in stretch["messages"])


def _messages(step: Json) -> list[Json]:
    """The step's own message, and then the results that it observed."""
    results = _results(step, has_calls=bool(step.get("tool_calls")))
    source = step.pop("source")
    observation = step.pop("observation", None)
    role = "assistant" if source.lower() == "agent" else source.lower()
    message = {"role": role, "content": take(step, "message")}
    if observation and len(results) < len(observation.get("results") or []):
        message["observation"] = observation  # It refers to sub-agents, with no text that the model saw.
    usage = take(step, "metrics")
    if usage:
        message["usage"] = usage
    is_not_generated = step.get("is_copied_context") or step.get("llm_call_count") == 0
    if source == "agent" and is_not_generated:
        message["weight"] = 0
    return [message | step, *results]


def _results(step: Json, has_calls: bool) -> list[Json]:
    """What the step observed, as messages. Where the agent made no call, it was shown the result as a user's."""
    observation = step.get("observation") or {}
    messages = []
    for result in observation.get("results") or []:
        fields = {key: value for key, value in result.items() if key != "source_call_id"}
        call_id = result.get("source_call_id")
        if has_calls or call_id:
            message = {"role": "tool", "tool_call_id": call_id}
            extra = result.get("extra") or {}
            if extra.get("is_error") is not None:
                message["is_error"] = extra["is_error"]
            messages.append(message | fields)
        elif result.get("content"):
            messages.append({"role": "user"} | fields)
    return messages
