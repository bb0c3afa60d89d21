"""A session as a trace for Potato's `trajectory_edit`, and back. Each assistant turn is a step, or the final answer."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from rwx_lightning.corrections.actions import action_of, read_action
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.sessions.schema import Json, Message, Session
from rwx_lightning.sessions.tool_schemas import normal_tools
from rwx_lightning.sessions.values import RecordError, as_text

THOUGHT_KEYS = ("thought", "reasoning", "thinking")
RESULT_KEYS = ("observation", "result", "output", "tool_result", "tool_output", "response")
_ACTION_KEYS = ("action", "tool_call", "command", "code", "text", "content")


def turn_indexes(session: Session) -> list[int]:
    return [index for index, message in enumerate(session.messages) if message.role == "assistant"]


def _plain(messages: list[Message]) -> list[Json]:
    return [{"role": message.role, "content": message.content or ""} for message in messages if message.role != "tool"]


def trace_of(session: Session) -> Json:
    """Steps carry the messages around them, and the first the tools, since Potato's export keeps nothing else."""
    messages, turns, steps = session.messages, turn_indexes(session), []
    for index, stop in pairwise([*turns, len(messages)]):
        turn, following = messages[index], messages[index + 1 : stop]
        results = [message.content or "" for message in following if message.role == "tool"]
        step: Json = {"thought": turn.reasoning_content.strip()} if turn.reasoning_content else {}
        step |= {"action": action_of(turn)} | (
            {"observation": results if results[1:] else results[0]} if results else {}
        )
        extras = {"after": _plain(following), "flag": turn.is_bad_turn and (turn.hint or "Flagged as a mistake.")}
        steps.append(step | {key: value for key, value in extras.items() if value})
    steps[0] |= {"before": _plain(messages[: turns[0]])} | ({"tools": session.tools} if session.tools else {})
    trace = {"task_description": next((m.content or "" for m in messages if m.role == "user"), ""), "steps": steps}
    # The editor shows no final answer unless there is a step, and gives it no thought.
    if steps[1:] and steps[-1].keys() == {"action"} and not messages[-1].tool_calls:
        trace["final_answer"] = steps.pop()["action"]
    return trace


def parameters_of(tools: list[Json] | None) -> dict[str, list[str]]:
    functions = [tool.get("function", tool) for tool in tools or []]
    return {
        one["name"]: list((one.get("parameters") or {}).get("properties") or ()) for one in functions if "name" in one
    }


def _first(step: Json, keys: Iterable[Any]) -> Any:
    return next((step[key] for key in keys if step.get(key) is not None), None)


def fields_of(trace: Json, action_key: str | None = None) -> list[Json]:
    """Each turn of an exported trace, with its `action` as text. The final answer is the last."""
    turns = []
    for step in trace["steps"]:
        step = step if isinstance(step, dict) else {"action": step}
        others = step.keys() - {*THOUGHT_KEYS, *RESULT_KEYS}
        action = _first(step, (action_key, *_ACTION_KEYS, *(others if len(others) == 1 else ())))
        if action is None and others and not others & {action_key, *_ACTION_KEYS}:
            raise RecordError("a step has no `action`; collect the project itself, whose config names the field")
        texts = {"action": as_text(action or ""), "thought": as_text(_first(step, THOUGHT_KEYS) or "")}
        turns.append(step | texts | {"observation": _first(step, [key for key in RESULT_KEYS if key != action_key])})
    answers = [value for key, value in trace.items() if key not in ("task", "steps") and value is not None]
    return turns + [{"action": as_text(answer), "thought": "", "is_final": True} for answer in answers[:1]]


def session_of(trace: Json, name: str, tools: Any = None, action_key: str | None = None) -> Session:
    """An action that is no call with literal arguments, such as code, stays text, and the user says what came back."""
    turns = fields_of(trace, action_key)
    first = turns[0] if turns else {}
    tools = normal_tools(tools or first.get("tools"))
    messages: list[Json] = list(first.get("before") or [{"role": "user", "content": as_text(trace["task"])}])
    for turn in turns:
        is_reply = turn.get("is_final") or ("before" in first and turn["observation"] is None)
        try:
            content, functions = read_action(turn["action"], parameters_of(tools), was_call=not is_reply)
        except RecordError:
            content, functions = turn["action"], []
        calls = [{"function": function.model_dump()} for function in functions]
        messages.append(
            {"role": "assistant", "content": content, "reasoning_content": turn["thought"], "tool_calls": calls}
        )
        seen = turn.get("observation")
        results = seen if calls[1:] and isinstance(seen, list) else [] if seen is None else [seen]
        messages += [{"role": "tool" if calls else "user", "content": as_text(result)} for result in results]
        messages += turn.get("after", [])
    pair_results(messages := normal_messages(messages))
    return Session.model_validate({"id": name, "messages": messages} | ({"tools": tools} if tools else {}))
