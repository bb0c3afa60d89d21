"""The session format: OpenAI chat, plus outcomes, flags and hints. Unknown fields are kept.

These are the canonical forms. `normalise` turns every other spelling into them.
"""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt
from pydantic_core import to_json

MAX_MESSAGES = 20_000
MAX_HINT_CHARACTERS = 20_000

Json = dict[str, Any]


def _keyword(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Outcome = Annotated[Literal["success", "failure", "incomplete"], BeforeValidator(_keyword)]


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", ser_json_inf_nan="constants")


class Function(Record):
    name: str
    arguments: str  # Text, because broken JSON is a mistake to learn from.


class ToolCall(Record):
    id: str
    type: str
    function: Function


class Message(Record):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    reasoning_content: str | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None
    weight: Literal[0, 1] | None = None
    is_bad_turn: bool | None = None
    hint: Annotated[str | None, Field(max_length=MAX_HINT_CHARACTERS)] = None
    faulty_span: str | None = None
    faulty_span_skip: NonNegativeInt | None = None  # Later occurrences of the span, which are sound.
    hint_candidates: list[str] | None = None  # Wordings for `evaluate task=hints` to choose from.
    curation: list[Json] | None = None  # Why the turn is flagged: votes, evidence and judge.
    other_parts: list[Json] | None = None  # Images and the like, as they were logged.


class Session(Record):
    id: str
    outcome: Outcome | None = None
    opted_out: bool | None = None
    group: str | None = None
    user_id: str | None = None
    tools: list[Json] | None = None
    template_kwargs: Json | None = None
    curation: Json | None = None
    messages: list[Message] = Field(max_length=MAX_MESSAGES)

    def line(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_unset=True) + b"\n"

    def fingerprint(self) -> str:
        """Of what was said, so that a session is known under another id, or with other labels."""
        said = [(m.content or "", [call.function.arguments for call in m.tool_calls or []]) for m in self.messages]
        return hashlib.blake2b(to_json(said), digest_size=8).hexdigest()

    def results(self) -> Iterator[tuple[int, ToolCall | None, Message]]:
        """Each tool result, after the turn and the call that it answers. Ids recur, so the nearest call counts."""
        calls: dict[str | None, tuple[int, ToolCall]] = {}
        for index, message in enumerate(self.messages):
            if message.role == "tool":
                turn, call = calls.get(message.tool_call_id, (-1, None))
                yield turn, call, message
            elif message.tool_calls:
                calls.update((call.id, (index, call)) for call in message.tool_calls)
