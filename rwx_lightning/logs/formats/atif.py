"""Harbor's Agent Trajectory Interchange Format. A step holds a turn together with what came back."""

from collections.abc import Iterator
from itertools import takewhile

from rwx_lightning.sessions.calls import IDS_RECUR, Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import take


def matches(record: Json) -> bool:
    return "steps" in record and "messages" not in record


def read(record: Json) -> Iterator[Item]:
    """A session for each stretch between compactions, and for each embedded sub-agent."""
    run, agents = take(record, "session_id"), take(record, "subagent_trajectories") or []
    tools = take(record.get("agent") or {}, "tool_definitions")
    parts: list[Json] = [{"messages": []}]
    for step in record.pop("steps"):
        messages = parts[-1]["messages"]
        if ((step.get("extra") or {}).get("context_management") or {}).get("boundary") == "replace":
            # What the step observed, the summary, replaces the history. Its own message is a note for the reader.
            parts[-1]["compaction"] = step
            prompt = [dict(message) for message in takewhile(lambda message: message["role"] == "system", messages)]
            parts.append({"messages": prompt[:1] + _results(step, [])})
        else:
            messages += _messages(step)
    names = {"id": record.get("trajectory_id") or run, "group": run, IDS_RECUR: True}
    for number, part in enumerate(parts):
        if not number or any(message["role"] == "assistant" for message in part["messages"]):
            yield names | record | part | {"tools": tools}
    for agent in agents:
        yield from read({"session_id": run} | {key: value for key, value in agent.items() if value is not None})


def _messages(step: Json) -> list[Json]:
    results = _results(step, step.get("tool_calls") or [])
    source, observation = step.pop("source"), step.pop("observation", None)
    message = {"role": "assistant" if source.lower() == "agent" else source.lower(), "content": take(step, "message")}
    if observation and len(results) < len(observation.get("results") or []):
        message["observation"] = observation  # References to sub-agents, with no text that the model saw.
    if usage := take(step, "metrics"):
        message["usage"] = usage
    if source == "agent" and (step.get("is_copied_context") or step.get("llm_call_count") == 0):
        message["weight"] = 0
    return [message | step, *results]


def _results(step: Json, calls: list[Json]) -> list[Json]:
    """Where the agent made no call, it was shown the result as a user's message."""
    found = []
    for result in (step.get("observation") or {}).get("results") or []:
        fields = {key: value for key, value in result.items() if key != "source_call_id"}
        if calls or result.get("source_call_id"):
            status = (result.get("extra") or {}).get("is_error")
            recorded = {} if status is None else {"is_error": status}
            found.append({"role": "tool", "tool_call_id": result.get("source_call_id")} | recorded | fields)
        elif result.get("content"):
            found.append({"role": "user"} | fields)
    return found
