"""SWE-agent's `.traj` files. Their `history` has the messages, and `trajectory` only repeats them."""

from collections.abc import Iterator

from rwx_lightning.logs.formats.agents.transcript import Transcript
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json


def matches(record: Json) -> bool:
    history = record.get("history")
    if "messages" in record or not (history and isinstance(history, list) and isinstance(history[0], dict)):
        return False
    return "role" in history[0] and ("agent" in history[0] or "trajectory" in record)


def read(record: Json) -> Iterator[Item]:
    """Yield a session for each agent of each attempt."""
    for attempt in record.get("attempts") or [record]:
        transcripts: dict[str | None, Transcript] = {}
        for entry in attempt["history"]:
            transcript = transcripts.setdefault(entry.get("agent"), Transcript())
            transcript.messages.append(_message(entry))
        exit_status = (attempt.get("info") or {}).get("exit_status")
        for transcript in transcripts.values():
            if exit_status:
                transcript.fields["exit_status"] = exit_status
                if exit_status != "submitted":  # Whether a submitted patch is right is not in the file.
                    transcript.fields["outcome"] = "incomplete"
            yield from transcript.sessions()


def _message(entry: Json) -> Json:
    """`thought` and `action` are left out, since they were parsed from the content and the calls."""
    message = {key: entry[key] for key in ("role", "tool_calls", "reasoning_content") if entry.get(key)}
    message["content"] = entry.get("content")
    if entry["role"] == "tool" and entry.get("tool_call_ids"):
        message["tool_call_id"] = entry["tool_call_ids"][0]
    if entry.get("thinking_blocks"):
        message["reasoning_content"] = "\n\n".join(block.get("thinking", "") for block in entry["thinking_blocks"])
    if entry["role"] == "assistant" and entry.get("is_demo"):
        message["weight"] = 0
    return message
