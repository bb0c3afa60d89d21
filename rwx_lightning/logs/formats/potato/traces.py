"""A session as a trace for Potato's `trajectory_edit`, and back. Each assistant turn is a step, or the final answer.

    {"task_description": ..., "steps": [{"thought": ..., "action": ..., "observation": ...}], "final_answer": ...}

Potato's export keeps nothing but this. So our steps also carry the other messages, as `before` and `after`, and the
first step carries the `tools`.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from rwx_lightning.logs.formats.potato.actions import Parameters, action_of, read_action
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.sessions.schema import Json, Message, Session
from rwx_lightning.sessions.tool_schemas import normal_tools, parameters_by_name
from rwx_lightning.sessions.values import RecordError, as_text

# What other people's traces call the fields of a step.
THOUGHT_KEYS = ("thought", "reasoning", "thinking")
RESULT_KEYS = ("observation", "result", "output", "tool_result", "tool_output", "response")
_ACTION_KEYS = ("action", "tool_call", "command", "code", "text", "content")


class Step(NamedTuple):
    """A step of a trace, or its final answer, whatever the trace calls its fields."""

    action: str
    thought: str
    observation: Any  # None if nothing came back. A step with several calls has a list.
    fields: Json  # The step as it is written.
    is_final: bool = False


def turn_indexes(session: Session) -> list[int]:
    return [index for index, message in enumerate(session.messages) if message.role == "assistant"]


def argument_names(tools: list[Json] | None) -> Parameters:
    names = {}
    for tool, schema in parameters_by_name(tools or []).items():
        properties = (schema or {}).get("properties")
        names[tool] = list(properties or ())
    return names


def trace_of(session: Session) -> Json:
    messages = session.messages
    turns = turn_indexes(session)
    steps = []
    for index, next_turn in pairwise([*turns, len(messages)]):
        steps.append(_written_step(messages[index], following=messages[index + 1 : next_turn]))
    steps[0]["before"] = _without_results(messages[: turns[0]])
    if session.tools:
        steps[0]["tools"] = session.tools

    requests = [message.content or "" for message in messages if message.role == "user"]
    trace = {"task_description": requests[0] if requests else "", "steps": steps}
    # The editor shows no final answer unless there is a step, and gives it no thought.
    ends_with_plain_reply = steps[-1].keys() == {"action"} and not messages[-1].tool_calls
    if len(steps) > 1 and ends_with_plain_reply:
        trace["final_answer"] = steps.pop()["action"]
    return trace


def _written_step(turn: Message, following: list[Message]) -> Json:
    step: Json = {}
    if turn.reasoning_content:
        step["thought"] = turn.reasoning_content.strip()
    step["action"] = action_of(turn)
    results = [message.content or "" for message in following if message.role == "tool"]
    if len(results) == 1:
        step["observation"] = results[0]
    elif results:
        step["observation"] = results
    if after := _without_results(following):
        step["after"] = after
    if turn.is_bad_turn:
        step["flag"] = turn.hint or "Flagged as a mistake."
    return step


def _without_results(messages: list[Message]) -> list[Json]:
    return [{"role": message.role, "content": message.content or ""} for message in messages if message.role != "tool"]


def steps_of(trace: Json, action_key: str | None = None) -> list[Step]:
    """Each turn of an exported trace. `action_key` is the field that the project's config gives as the action."""
    steps = [_read_step(fields, action_key) for fields in trace["steps"]]
    # A project may call its final answer anything, but an exported trace has no other field.
    answer = _first_value(trace, [key for key in trace if key not in ("task", "steps")])
    if answer is not None:
        steps.append(Step(as_text(answer), thought="", observation=None, fields={}, is_final=True))
    return steps


def _read_step(fields: Any, action_key: str | None) -> Step:
    if not isinstance(fields, dict):
        fields = {"action": fields}
    action_keys = [action_key, *_ACTION_KEYS]
    other_keys = fields.keys() - {*THOUGHT_KEYS, *RESULT_KEYS}
    action = _first_value(fields, action_keys)
    if action is None and len(other_keys) == 1:  # A step's one other field must be its action.
        action = _first_value(fields, other_keys)
    if action is None and other_keys and other_keys.isdisjoint(action_keys):
        raise RecordError("a step has no `action`; collect the project itself, whose config names the field")
    thought = _first_value(fields, THOUGHT_KEYS)
    observation = _first_value(fields, [key for key in RESULT_KEYS if key != action_key])
    return Step(as_text(action or ""), as_text(thought or ""), observation, fields, bool(fields.get("is_final")))


def _first_value(fields: Json, keys: Iterable[Any]) -> Any:
    for key in keys:
        if fields.get(key) is not None:
            return fields[key]
    return None


def session_of(trace: Json, name: str, tools: Any = None, action_key: str | None = None) -> Session:
    steps = steps_of(trace, action_key)
    opening = steps[0].fields if steps else {}
    tools = normal_tools(tools or opening.get("tools"))
    messages: list[Json] = list(opening.get("before") or [{"role": "user", "content": as_text(trace["task"])}])
    is_our_trace = "before" in opening
    for step in steps:
        # In our own traces, a call has an observation. In others, any step but the final answer may be a call.
        is_reply = step.is_final or (is_our_trace and step.observation is None)
        messages += _messages_of(step, argument_names(tools), is_reply)
    messages = normal_messages(messages)
    pair_results(messages)

    fields: Json = {"id": name, "messages": messages}
    if tools:
        fields["tools"] = tools
    return Session.model_validate(fields)


def _messages_of(step: Step, parameters: Parameters, is_reply: bool) -> list[Json]:
    """An action that is no call with literal arguments, such as code, stays text, and the user says what came back."""
    try:
        content, functions = read_action(step.action, parameters, was_call=not is_reply)
    except RecordError:
        content = step.action
        functions = []
    calls = [{"function": function.model_dump()} for function in functions]
    turn = {"role": "assistant", "content": content, "reasoning_content": step.thought, "tool_calls": calls}

    if step.observation is None:
        observations = []
    elif len(calls) > 1 and isinstance(step.observation, list):
        observations = step.observation
    else:
        observations = [step.observation]
    role = "tool" if calls else "user"
    results = [{"role": role, "content": as_text(observation)} for observation in observations]
    return [turn, *results, *step.fields.get("after", [])]
