"""OpenHands' events: those of its SDK, which have a `kind`, and the actions and observations before version 1."""

from collections.abc import Container, Iterator
from typing import Any

from rwx_lightning.logs.formats.agents.transcript import Transcript
from rwx_lightning.logs.unread import Unread
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.tool_schemas import function_of, parameters_of
from rwx_lightning.sessions.values import RecordError, as_list

EVENTS = "openhands_events"

_RESULT_KINDS = ("ObservationEvent", "UserRejectObservation", "AgentErrorEvent")
_TOOL_ACTIONS = ("run", "run_ipython", "read", "write", "edit", "browse", "browse_interactive", "call_tool_mcp")
_SHOWN_WITHOUT_CALL = ("error", "run")  # The complaint about a malformed call, and the output of a user's command.
_EVENT_ID = "event_id"  # A message's first event, by which a condensation names it.
_SUMMARY = "summary"  # The `_EVENT_ID` of a condensation's summary.


def is_event(record: Json) -> bool:
    if "kind" in record:
        return "timestamp" in record and str(record["kind"]).endswith(("Event", "Observation", "Condensation"))
    is_action_or_observation = {"action", "args"} <= record.keys() or {"observation", "extras"} <= record.keys()
    return "source" in record and is_action_or_observation


def _events(record: Json) -> list[Json]:
    """The events of a file, of a page of the server's API, or of an evaluation's result."""
    for key in (EVENTS, "items", "history"):
        if isinstance(record.get(key), list):
            return [event for event in record[key] if isinstance(event, dict)]
    return []


def matches(record: Json) -> bool:
    """The state that is saved beside a conversation's events matches too, and holds no session."""
    if "messages" in record:
        return False
    is_saved_state = "agent" in record and "persistence_dir" in record
    return is_saved_state or any(map(is_event, _events(record)[:1]))


def read(record: Json) -> Iterator[Item | Unread]:
    log = _Log(record.get("instance_id"))
    for event in _events(record):
        if event.get("kind") == "ActionEvent" and not event.get("tool_name"):
            yield Unread("the action names no tool", event)
        elif "kind" in event:
            log.add(event)
        else:
            log.add_older(event)
    yield from log.transcript.sessions()


class _Log:
    """The events of one conversation."""

    def __init__(self, session_id: str | None) -> None:
        self.transcript = Transcript(session_id)
        self._turns: dict[str, Json] = {}  # By the id of the response, since each parallel call is an event.
        self._call_ids: dict[Any, str] = {}  # By the id of the action.

    def _append(self, event: Json, message: Json) -> None:
        message[_EVENT_ID] = event.get("id")
        self.transcript.messages.append(message)

    def _turn_of(self, event: Json, response_id: str | None, turn: Json) -> Json:
        """The turn of the event's response. It is `turn` if this is the response's first event."""
        if response_id in self._turns:
            return self._turns[response_id]
        self._append(event, turn)
        if response_id:
            self._turns[response_id] = turn
        return turn

    def add(self, event: Json) -> None:
        kind = event["kind"]
        if kind == "SystemPromptEvent":
            parts = [part for part in (event["system_prompt"], event.get("dynamic_context")) if part]
            self._append(event, {"role": "system", "content": parts})
            # Later versions log only the name of the class that defines a tool's arguments.
            self.transcript.fields["tools"] = [tool for tool in event.get("tools") or [] if parameters_of(tool)]
        elif kind == "MessageEvent":
            logged = event["llm_message"]
            role = logged.get("role") or ("assistant" if event["source"] == "agent" else "user")
            parts = as_list(logged["content"]) + (event.get("extended_content") or [])
            self._append(event, {"role": role, "content": parts, "reasoning_content": _reasoning(logged)})
        elif kind == "ActionEvent":
            self._add_action(event)
        elif kind in _RESULT_KINDS:
            call_id = event.get("tool_call_id") or self._call_ids.get(event.get("action_id"))
            self._append(event, {"role": "tool", "tool_call_id": call_id} | _result(event))
        elif kind == "Condensation":
            self._condense(set(event["forgotten_event_ids"]), event.get("summary"))

    def _add_action(self, event: Json) -> None:
        turn = {"role": "assistant", "content": event.get("thought") or None, "reasoning_content": _reasoning(event)}
        turn = self._turn_of(event, event.get("llm_response_id"), turn)
        arguments = function_of(event.get("tool_call")).get("arguments")
        if arguments is None:
            arguments = {key: value for key, value in (event.get("action") or {}).items() if key != "kind"}
        call_id = self._call_ids[event.get("id")] = event.get("tool_call_id") or event["id"]
        turn.setdefault("tool_calls", []).append({"id": call_id, "name": event["tool_name"], "arguments": arguments})

    def add_older(self, event: Json) -> None:
        action = event.get("action")
        arguments = event.get("args") or {}
        call = event.get("tool_call_metadata")
        if call and action:
            response = call["model_response"]
            self._turn_of(event, response.get("id"), {"role": "assistant"} | response["choices"][0]["message"])
        elif call:
            self._append(event, {"role": "tool", "tool_call_id": call["tool_call_id"]} | _older_result(event))
        elif action in _TOOL_ACTIONS and event["source"] == "agent":
            raise RecordError("an action has no `tool_call_metadata`, so what the model wrote is not in the log")
        elif action == "system":
            self._append(event, {"role": "system", "content": arguments["content"]})
            self.transcript.fields["tools"] = arguments.get("tools")
        elif action == "message":
            role = "assistant" if event["source"] == "agent" else "user"
            self._append(event, {"role": role, "content": _with_images(arguments["content"], arguments)})
        elif action == "run" and event["source"] == "user":
            self._append(event, {"role": "user", "content": arguments["command"]})
        elif event.get("observation") in _SHOWN_WITHOUT_CALL:
            self._append(event, {"role": "user", "content": _older_result(event)["content"]})
        elif action == "condensation":
            forgotten = arguments.get("forgotten_event_ids")
            if forgotten is None:
                forgotten = range(arguments["forgotten_events_start_id"], arguments["forgotten_events_end_id"] + 1)
            self._condense(forgotten, arguments.get("summary"))

    def _condense(self, forgotten: Container[Any], summary: str | None) -> None:
        """The summary takes the place of the first message that is forgotten, and of any earlier summary."""
        kept = []
        unplaced = [{"role": "user", "content": summary, _EVENT_ID: _SUMMARY}] if summary else []
        for message in self.transcript.messages:
            is_replaced = summary and message[_EVENT_ID] == _SUMMARY
            if is_replaced or message[_EVENT_ID] in forgotten:
                kept += unplaced
                unplaced = []
            else:
                kept.append(message)
        self.transcript.restart(kept + unplaced)


def _reasoning(holder: Json) -> str:
    thoughts = [block.get("thinking", "") for block in holder.get("thinking_blocks") or []]
    return holder.get("reasoning_content") or "\n\n".join(thoughts)


def _result(event: Json) -> Json:
    if event["kind"] == "UserRejectObservation":
        return {"content": f"Action rejected: {event['rejection_reason']}", "is_error": True}
    if event["kind"] == "AgentErrorEvent":
        return {"content": event["error"], "is_error": True}
    observation = event["observation"]
    content = observation.get("content", observation.get("output", observation))
    if isinstance(content, list):
        content = content + (event.get("extended_content") or [])
    return {"content": content} | _status(observation.get("is_error"), observation.get("exit_code"))


def _older_result(event: Json) -> Json:
    extras = event.get("extras") or {}
    command = extras.get("metadata") or extras
    text = (extras.get("outputs") or {}).get("content") or event.get("content") or ""  # A delegate has `outputs`.
    text = command.get("prefix", "") + text + command.get("suffix", "")  # Such as the notice of a timeout.
    is_error = True if event["observation"] in ("error", "user_rejected") else None
    return {"content": _with_images(text, extras)} | _status(is_error, command.get("exit_code"))


def _with_images(text: str, holder: Json) -> str | list[Json]:
    images = [{"type": "image_url", "image_url": {"url": url}} for url in holder.get("image_urls") or []]
    if not images:
        return text
    return [{"type": "text", "text": text}, *images]


def _status(is_error: bool | None, exit_code: int | None) -> Json:
    """The exit code -1 means that the command is still running."""
    if exit_code is not None and exit_code >= 0:
        return {"is_error": bool(is_error) or exit_code > 0}
    return {} if is_error is None else {"is_error": is_error}
