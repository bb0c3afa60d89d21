"""Claude Code's transcripts. Each line is an event, and names the one before it as its `parentUuid`."""

from collections.abc import Iterator
from typing import NamedTuple

from rwx_lightning.logs.formats.agents.transcript import Transcript
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_list

EVENTS = "claude_code_events"

_EVENT_KEYS = {"uuid", "parentUuid", "leafUuid", "sessionId", "messageId"}
_INTERRUPTION = "[Request interrupted by user"


class _Place(NamedTuple):
    """Where an agent stood after an event."""

    transcript: Transcript
    stretch: list[Json]
    length: int


def is_event(record: Json) -> bool:
    if not isinstance(record.get("type"), str):
        return False
    has_message = record["type"] in ("user", "assistant") and isinstance(record.get("message"), dict)
    return has_message or bool(record.keys() & _EVENT_KEYS)


def matches(record: Json) -> bool:
    """The small files that lie beside the transcripts match too, and hold no session."""
    if "messages" in record:
        return False
    return EVENTS in record or "agentType" in record or {"entries", "originalPath"} <= record.keys()


def read(record: Json) -> Iterator[Item]:
    log = _Log()
    for event in record.get(EVENTS, []):
        log.add(event)
    for transcript in log.transcripts:
        yield from transcript.sessions()


class _Log:
    """The events of a file, which may be those of several agents."""

    def __init__(self) -> None:
        self.transcripts: list[Transcript] = []
        self._latest: dict[tuple[str | None, str | None], Transcript] = {}  # By session and sub-agent.
        self._places: dict[str | None, _Place] = {}  # By `uuid`.
        self._turns: dict[tuple[int, str], Json] = {}  # By the stretch's identity and the response's id.

    def add(self, event: Json) -> None:
        if event.get("uuid") in self._places:  # Resuming a session writes its events again.
            return
        parent = self._places.get(event.get("parentUuid"))
        transcript = self._transcript_of(event, parent)
        attachment = event.get("attachment") or {}
        if event.get("subtype") == "compact_boundary":
            transcript.restart([])  # The summary follows, as a user's message.
        elif event.get("type") == "assistant" and not event.get("isApiErrorMessage"):
            self._add_blocks(transcript, event["message"])
        elif event.get("type") == "user":
            _add_user_message(transcript, event["message"]["content"], parent)
        elif attachment.get("type") == "queued_command":  # The user typed it while the agent was working.
            transcript.messages.append({"role": "user", "content": attachment["prompt"]})
        if event.get("uuid"):
            self._places[event["uuid"]] = _Place(transcript, transcript.messages, len(transcript.messages))

    def _transcript_of(self, event: Json, parent: _Place | None) -> Transcript:
        session = event.get("sessionId") or event.get("session_id")
        sub_agent = event.get("parent_tool_use_id")
        if event.get("isSidechain"):
            sub_agent = event.get("agentId") or "sub-agent"
        # Older versions give sub-agents no id, and interleave their events. Only the parents tell them apart.
        is_unnamed = sub_agent == "sub-agent"
        if is_unnamed and parent and parent.transcript.fields.get("is_sub_agent"):
            return parent.transcript
        if (session, sub_agent) not in self._latest or (is_unnamed and "parentUuid" in event):
            transcript = Transcript(session)
            if sub_agent:
                transcript.fields |= {"id": session and f"{session}/{sub_agent}", "is_sub_agent": True}
            self.transcripts.append(transcript)
            self._latest[session, sub_agent] = transcript
        return self._latest[session, sub_agent]

    def _add_blocks(self, transcript: Transcript, response: Json) -> None:
        """Each block of a response is an event of its own, and a tool's result may come between two of them."""
        key = id(transcript.messages), response.get("id") or ""
        turn = self._turns.get(key)
        if turn is None:
            turn = {"role": "assistant", "content": []}
            transcript.messages.append(turn)
            if response.get("id"):
                self._turns[key] = turn
        turn["content"] += as_list(response["content"])
        turn.update({name: response[name] for name in ("model", "usage", "stop_reason") if response.get(name)})
        if response.get("model") == "<synthetic>":  # Claude Code wrote it itself.
            turn["weight"] = 0


def _add_user_message(transcript: Transcript, content: str | list[Json], parent: _Place | None) -> None:
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    others = []
    for block in blocks:
        if block.get("type") == "tool_result":
            result = {"role": "tool", "tool_call_id": block["tool_use_id"], "content": block.get("content") or ""}
            transcript.messages.append(result | {"is_error": bool(block.get("is_error"))})
        else:
            others.append(block)
    if not others:
        return
    if str(others[0].get("text")).startswith(_INTERRUPTION):
        transcript.interrupt()
    elif len(others) == len(blocks) and parent and _is_rewound_to(parent, transcript):
        transcript.restart(parent.stretch[: parent.length])
    transcript.messages.append({"role": "user", "content": others})


def _is_rewound_to(parent: _Place, transcript: Transcript) -> bool:
    """Whether a request follows an earlier event than the last. The results of parallel calls may, without a rewind."""
    if parent.transcript is not transcript:
        return False
    if parent.stretch is not transcript.messages:
        return True
    return any(message["role"] != "tool" for message in parent.stretch[parent.length :])
