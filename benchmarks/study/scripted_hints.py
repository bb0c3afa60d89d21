"""Hints that name the fix. They are scripted from the task, as a stand-in for a capable judge."""

import json
import random
from collections.abc import Iterator

from benchmarks.study.environment import Json, Task
from rwx_lightning.sessions.spans import occurrences
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tool_calls.toolbox import Quote, quote_value


def _right_call(task: Task, earlier: list[Json]) -> tuple[str, Json] | None:
    """What the agent should do after these messages. None is to report back."""
    domain = task.domain
    wanted = {"id": task.reference} | {name: value for name, (value, _) in task.wanted.items()}
    results = [json.loads(message["content"]) for message in earlier if message.get("is_error") is False]
    if any("saved" in result for result in results):
        return None
    if any("id" in result for result in results):
        return f"{domain.verb}_{domain.noun}", wanted
    return f"find_{domain.noun}", {"name": task.name}


def _mistake(call: Json, tool: str, wanted: Json) -> tuple[str, Quote] | None:
    """The hint, and the first wrong part of the call."""
    whole_call = f"Call {tool} now, with {json.dumps(wanted)}."
    if call["name"] != tool:
        return f'Your next call must start with {{"name": "{tool}"', Quote(call["name"], call["arguments"])
    given = json_object(call["arguments"])
    if given is None:
        return whole_call, Quote(call["arguments"][:2], call["arguments"][2:])
    for name, value in given.items():
        if name not in wanted:
            return whole_call, Quote(name, "")
        if json.dumps(value).lower() != json.dumps(wanted[name]).lower():
            # Said twice, the fix is all but certain for the teacher, so the gate stays open until it is learned.
            fix = f'The user wants "{name}": {json.dumps(wanted[name])}. Call {tool} with {json.dumps(wanted)}'
            return fix, quote_value(given, [name])
    if wanted.keys() - given.keys():
        return whole_call, Quote(json.dumps(given)[-2:], "")
    return None


def with_fix_hints(session: Json, task: Task) -> Json:
    """Flags the session's first mistake, if that is a wrong call. docs/study.md says what other hints did."""
    messages = session["messages"]
    for index, turn in enumerate(messages[1:], start=1):
        right = _right_call(task, messages[:index])
        if turn["role"] == "user" or right is None:
            break
        if turn["role"] != "assistant" or turn.get("weight") == 0:
            continue
        if not turn.get("tool_calls"):
            break
        if mistake := _mistake(turn["tool_calls"][0]["function"], *right):
            hint, quote = mistake
            turn |= {"is_bad_turn": True, "hint": hint}
            if quote.span:
                turn |= {"faulty_span": quote.span, "faulty_span_skip": len(occurrences(quote.span, quote.rest))}
            break
    return session


def with_placebos(sessions: list[Json], seed: int) -> Iterator[Json]:
    """The same turns and spans, each with the hint of another turn. With no label, nothing checks it before `train`."""
    draw = random.Random(seed)
    hints = [message["hint"] for session in sessions for message in session["messages"] if message.get("hint")]
    for session in sessions:
        for message in session["messages"]:
            if message.get("hint"):
                message["hint"] = draw.choice([hint for hint in hints if hint != message["hint"]])
                message["hint_candidates"] = message["curation"] = None
        yield session
