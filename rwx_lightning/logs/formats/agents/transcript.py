"""One agent's messages, as its log adds to them and replaces them."""

from collections.abc import Iterator
from copy import deepcopy

from rwx_lightning.sessions.calls import IDS_RECUR
from rwx_lightning.sessions.schema import Json


class Transcript:
    """A compaction or a rewind changes what the model sees. So each ends a stretch, and each stretch is a session."""

    def __init__(self, session_id: str | None = None, group: str | None = None) -> None:
        self.fields: Json = {"id": session_id, "group": group or session_id}
        self.messages: list[Json] = []  # Of the current stretch.
        self._earlier_stretches: list[list[Json]] = []

    def restart(self, history: list[Json]) -> None:
        """Start a stretch from the messages that the model goes on with. Their turns are context there."""
        self._earlier_stretches.append(self.messages)
        self.messages = deepcopy(history)
        for message in self.messages:
            if message["role"] == "assistant":
                message["weight"] = 0

    def system_prompt(self) -> list[Json]:
        """The first message if it is the system's, which outlasts a compaction."""
        return [message for message in self.messages[:1] if message["role"] == "system"]

    def interrupt(self) -> None:
        """The user stopped the agent. If the model was writing, its turn is not whole."""
        if self.messages and self.messages[-1]["role"] == "assistant":
            self.messages[-1]["finish_reason"] = "interrupted"

    def sessions(self) -> Iterator[Json]:
        """Each stretch in which the model wrote something."""
        for messages in (*self._earlier_stretches, self.messages):
            if any(message["role"] == "assistant" and "weight" not in message for message in messages):
                _mask_turns_without_request(messages)
                yield self.fields | {"messages": messages, IDS_RECUR: True}


def _mask_turns_without_request(messages: list[Json]) -> None:
    """A turn that comes before any request answers something that is not in the log."""
    for message in messages:
        if message["role"] == "user":
            return
        if message["role"] == "assistant":
            message["weight"] = 0
