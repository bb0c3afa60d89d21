"""Codex's rollout files. The items of the Responses API lie among events for its interface."""

import re
from collections.abc import Iterator
from itertools import groupby

from rwx_lightning.logs.formats.agents.transcript import Transcript
from rwx_lightning.logs.providers import responses
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_text, decoded

EVENTS = "codex_events"

_EVENT_TYPES = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")
_CHANGES_OF_HISTORY = ("turn_aborted", "thread_rolled_back")
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)
# Codex sends these in the user's role, but a rollback does not count them as turns.
_INJECTED_TAGS = "environment_context|user_instructions|turn_aborted|skill|user_shell_command|subagent_notification"
_INJECTED_CONTEXT = re.compile(rf"\s*(<({_INJECTED_TAGS})>|# AGENTS\.md)")


def is_event(record: Json) -> bool:
    return record.get("type") in _EVENT_TYPES and "payload" in record


def matches(record: Json) -> bool:
    return EVENTS in record


def read(record: Json) -> Iterator[Item]:
    transcript = Transcript()
    forked_from = None
    for are_items, events in groupby(_events_that_matter(record[EVENTS]), lambda event: event[0] == "response_item"):
        if are_items:
            transcript.messages += _messages([item for _, item in events])
            continue
        for kind, payload in events:
            if kind != "session_meta":
                _change_history(transcript, kind, payload)
            elif payload["id"] not in (transcript.fields["id"], forked_from):  # A fork repeats its parent's header.
                yield from transcript.sessions()
                transcript = _transcript_of(payload)
                forked_from = payload.get("forked_from_id")
    yield from transcript.sessions()


def _events_that_matter(events: list[Json]) -> Iterator[tuple[str, Json]]:
    """The kind and the payload of each event that changes what the model sees."""
    payloads = [(event.get("type"), event.get("payload") or {}) for event in events]
    has_reasoning_items = any(payload.get("type") == "reasoning" for _, payload in payloads)
    for kind, payload in payloads:
        inner_kind = payload.get("type")
        if kind in ("session_meta", "compacted", "response_item"):
            if inner_kind != "ghost_snapshot":  # A commit that Codex keeps for undoing.
                yield kind, payload
        elif inner_kind in _CHANGES_OF_HISTORY:
            yield inner_kind, payload
        elif inner_kind == "agent_reasoning" and not has_reasoning_items:
            summary = [{"type": "summary_text", "text": payload["text"]}]
            yield "response_item", {"type": "reasoning", "summary": summary}


def _transcript_of(header: Json) -> Transcript:
    spawn = header
    for key in ("source", "subagent", "thread_spawn"):
        spawn = spawn[key] if isinstance(spawn.get(key), dict) else {}
    parent = spawn.get("parent_thread_id") or header.get("parent_thread_id") or header.get("forked_from_id")
    transcript = Transcript(header["id"], group=parent)
    instructions = header.get("base_instructions")
    if isinstance(instructions, dict):
        instructions = instructions.get("text")
    if instructions:
        transcript.messages.append({"role": "system", "content": instructions})
    return transcript


def _change_history(transcript: Transcript, kind: str, payload: Json) -> None:
    if kind == "turn_aborted":
        transcript.interrupt()
    elif kind == "thread_rolled_back":
        requests = [index for index, message in enumerate(transcript.messages) if _is_request(message)]
        undone = requests[::-1][: payload["num_turns"]]
        if undone:
            transcript.restart(transcript.messages[: undone[-1]])
    elif payload.get("replacement_history"):
        transcript.restart(transcript.system_prompt() + _messages(payload["replacement_history"]))
    else:  # Older versions log only the summary, which follows the user's messages.
        kept = [message for message in transcript.messages if message["role"] not in ("assistant", "tool")]
        transcript.restart([*kept, {"role": "user", "content": payload["message"]}])


def _is_request(message: Json) -> bool:
    if message["role"] != "user":
        return False
    content = message["content"]
    opening = content if isinstance(content, str) else "".join(part.get("text", "") for part in content[:1])
    return not _INJECTED_CONTEXT.match(opening)


def _messages(items: list[Json]) -> list[Json]:
    messages = responses.messages([_as_function_item(item) for item in items])
    for message in messages:
        if message["role"] == "tool":
            _read_status(message)
    return messages


def _as_function_item(item: Json) -> Json:
    """Codex's other kinds of call become calls of functions, whose arguments are a JSON object."""
    call = {"type": "function_call", "call_id": item.get("call_id") or item.get("id")}
    match item.get("type"):
        case "custom_tool_call":
            return call | {"name": item["name"], "arguments": {"input": item["input"]}}
        case "local_shell_call":
            return call | {"name": "local_shell", "arguments": item["action"]}
        case "tool_search_call":
            return call | {"name": "tool_search", "arguments": item["arguments"]}
        case "tool_search_output":
            return call | {"type": "function_call_output", "output": as_text(item["tools"])}
    return item


def _read_status(result: Json) -> None:
    """A command has failed if its exit code is not 0. Codex writes that in JSON, or in lines above the output."""
    content = result["content"]
    output = decoded(content)
    exit_code = None
    if isinstance(content, dict) and isinstance(content.get("success"), bool):
        result.update(content=content.get("content"), is_error=not content["success"])
    elif isinstance(output, dict) and isinstance(output.get("metadata"), dict):
        exit_code = output["metadata"].get("exit_code")
    elif isinstance(content, str):
        heading, has_output, _ = content.partition("\nOutput:")
        found = _EXIT_CODE.search(heading) if has_output else None
        exit_code = found[1] if found else None
    if exit_code is not None:
        result["is_error"] = str(exit_code) != "0"
