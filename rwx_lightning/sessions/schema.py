"""The session format: OpenAI chat, plus outcomes, flags and hints. Unknown fields are kept.

These are the canonical forms. `logs.normalise` turns every other spelling into them.
"""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt
from pydantic_core import to_json

MAX_MESSAGES = 20_000
MAX_HINT_CHARACTERS = 20_000

Json = dict[str, Any]

PROMPT_ROLES = ("system", "developer")  # The roles that instruct the model, and are no part of the dialogue.


def _keyword(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().lower()
    return value


Outcome = Annotated[Literal["success", "failure", "incomplete"], BeforeValidator(_keyword)]


class Record(BaseModel):
    """A JSON object that keeps its unknown fields, and can hold NaN and infinity."""

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="constants")


class Function(Record):
    """What the model wrote in a tool call."""

    name: str
    arguments: str  # Text, because broken JSON is a mistake to learn from.


class ToolCall(Record):
    """One call in an assistant's turn. Its result repeats the `id`, as `tool_call_id`."""

    id: str
    type: str
    function: Function


class Message(Record):
    """One message of a session. An assistant's message is a turn, and may be flagged as a mistake."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    reasoning_content: str | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None  # None means that no status was recorded.
    weight: Literal[0, 1] | None = None  # 0 makes the turn context.
    is_bad_turn: bool | None = None
    hint: Annotated[str | None, Field(max_length=MAX_HINT_CHARACTERS)] = None
    faulty_span: str | None = None
    faulty_span_skip: NonNegativeInt | None = None  # Later occurrences of the span, which are sound.
    hint_candidates: list[str] | None = None  # Wordings for `evaluate task=hints` to choose from.
    curation: list[Json] | None = None  # Why the turn is flagged: votes, evidence and judge.
    other_parts: list[Json] | None = None  # Images and the like, as they were logged.


class Session(Record):
    """One recorded conversation, with the tools that the model had and how it ended."""

    id: str
    outcome: Outcome | None = None
    opted_out: bool | None = None
    group: str | None = None  # Sessions of one group stay on one side of the validation split.
    user_id: str | None = None
    tools: list[Json] | None = None
    template_kwargs: Json | None = None
    curation: Json | None = None
    messages: list[Message] = Field(max_length=MAX_MESSAGES)

    def line(self) -> bytes:
        """The session as a line of a sessions file."""
        return self.__pydantic_serializer__.to_json(self, exclude_unset=True) + b"\n"

    def fingerprint(self) -> str:
        """A digest of what was said, by which a session is known under another id or with other labels."""
        said = []
        for message in self.messages:
            arguments = [call.function.arguments for call in message.tool_calls or []]
            said.append((message.content or "", arguments))
        return hashlib.blake2b(to_json(said), digest_size=8).hexdigest()

    def results(self) -> Iterator[tuple[int, ToolCall | None, Message]]:
        """Yield `turn, call, result` for each tool result, where `turn` is the index of the message with the call.

        Logs reuse call ids, so a result answers the latest call with its id. If there is none, `turn` is -1.
        """
        latest_calls: dict[str | None, tuple[int, ToolCall | None]] = {}
        for index, message in enumerate(self.messages):
            if message.role == "tool":
                turn, call = latest_calls.get(message.tool_call_id, (-1, None))
                yield turn, call, message
            elif message.tool_calls:
                for call in message.tool_calls:
                    latest_calls[call.id] = index, call
