"""Gemini CLI's saved chats: one JSON document or, in later versions, a header and then a line for each change."""

from collections.abc import Iterator
from typing import Any

from rwx_lightning.logs.formats.agents.transcript import Transcript
from rwx_lightning.logs.unread import Unread
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list, as_text

EVENTS = "gemini_cli_events"

_NOTICES = ("info", "warning", "error")  # These are shown to the user, and not to the model.
_FAILS = {"success": False, "error": True}  # By a call's status. A cancelled call did neither.


def is_event(record: Json) -> bool:
    return "projectHash" in record and "sessionId" in record


def matches(record: Json) -> bool:
    return EVENTS in record or (is_event(record) and "messages" in record)


def read(record: Json) -> Iterator[Item | Unread]:
    for header, entries, already_trained in _stretches(record.get(EVENTS, [record])):
        transcript = Transcript(header["sessionId"])
        answered: set[str] = set()
        for entry in entries:
            if entry["type"] == "gemini":
                turn, *results = _turn_with_results(entry)
                if entry.get("id") in already_trained:
                    turn["weight"] = 0
                transcript.messages += [turn, *results]
                answered.update(result["tool_call_id"] for result in results)
            elif entry["type"] == "user":
                # Later versions log a result again, as the message that carried it to the model.
                parts = [part for part in as_list(entry["content"]) if _response_in(part).get("id", "") not in answered]
                if parts:
                    transcript.messages.append({"role": "user", "parts": parts})
            elif entry["type"] not in _NOTICES:
                yield Unread("the event is of an unknown type", entry)
            elif "Request cancelled" in as_text(entry.get("content")):
                transcript.interrupt()
        yield from transcript.sessions()


def _stretches(events: list[Json]) -> Iterator[tuple[Json, list[Json], set[Any]]]:
    """The chat each time before it loses entries, and at its end, with its header and the ids that came earlier."""
    header: Json = {}
    entries: dict[Any, Json] = {}  # By id, since an entry is written again whenever it grows.
    earlier_ids: set[Any] = set()
    for event in events:
        kept = None
        if is_event(event):
            if event["sessionId"] != header.get("sessionId") or "messages" in event:
                kept = event.get("messages", [])
        elif "$rewindTo" in event:
            ids = [*entries, event["$rewindTo"]]
            kept = list(entries.values())[: ids.index(event["$rewindTo"])]
        elif "$set" in event:
            kept = event["$set"].get("messages")
        else:
            entries[event["id"]] = event

        if kept is not None:
            kept_entries = {entry.get("id", index): entry for index, entry in enumerate(kept)}
            if entries.keys() - kept_entries.keys() or (entries and is_event(event)):
                yield header, list(entries.values()), earlier_ids
                earlier_ids = set() if is_event(event) else earlier_ids | entries.keys()
            entries = kept_entries
        if is_event(event):
            header = event
    yield header, list(entries.values()), earlier_ids


def _turn_with_results(entry: Json) -> list[Json]:
    calls = entry.get("toolCalls") or []
    turn: Json = {"role": "assistant", "parts": as_list(entry.get("content") or [])}
    turn["tool_calls"] = [{"id": call.get("id"), "name": call["name"], "args": call.get("args")} for call in calls]
    thoughts = [_thought(summary) for summary in entry.get("thoughts") or []]
    turn["reasoning_content"] = "\n\n".join(thoughts)
    if entry.get("model"):
        turn["model"] = entry["model"]
    return [turn, *(_result(call) for call in calls if call.get("result") is not None)]


def _thought(summary: Json) -> str:
    """The CLI splits off the subject, which the model wrote in bold."""
    if summary.get("subject"):
        return f"**{summary['subject']}**\n{summary.get('description', '')}"
    return summary.get("description", "")


def _response_in(part: Any) -> Json:
    if isinstance(part, dict):
        return part.get("functionResponse") or {}
    return {}


def _result(call: Json) -> Json:
    parts = []
    for part in as_list(call["result"]):
        if _response_in(part):
            response = _response_in(part).get("response") or {}
            text = response.get("output", response.get("error", response))
            parts.append({"type": "text", "text": as_text(text)})
        elif isinstance(part, str) or "text" in part:
            parts.append({"type": "text", "text": part if isinstance(part, str) else part["text"]})
        else:
            parts.append({"type": "blob"} | part)
    result = {"role": "tool", "tool_call_id": call.get("id"), "name": call["name"], "content": parts or ""}
    if call.get("status") in _FAILS:
        result["is_error"] = _FAILS[call["status"]]
    return result
