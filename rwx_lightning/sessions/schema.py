"""The session format: OpenAI chat, plus outcomes, flags and hints. Unknown fields are kept."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_MESSAGES = 20_000
MAX_HINT_CHARACTERS = 20_000

_TEXT_PARTS = ("text", "input_text", "output_text")


def _keyword(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _none_if_blank(value: Any) -> Any:
    return None if isinstance(value, str) and not value.strip() else value


def _join_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts: list[Any] = [
        part.get("text") if isinstance(part, dict) and part.get("type", "text") in _TEXT_PARTS else part
        for part in content
    ]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("only text can be trained on; remove the other parts")
    return "".join(texts)


def _json_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return json.dumps({} if arguments is None else arguments, ensure_ascii=False)


Outcome = Annotated[Literal["success", "failure", "incomplete"], BeforeValidator(_keyword)]
Role = Annotated[Literal["system", "developer", "user", "assistant", "tool"], BeforeValidator(_keyword)]
OptionalText = Annotated[str | None, BeforeValidator(_none_if_blank)]


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


class Function(Record):
    name: str
    # Text, because broken JSON is a mistake to learn from.
    arguments: Annotated[str, BeforeValidator(_json_text)] = "{}"


class ToolCall(Record):
    id: str | None = None
    function: Function


class Message(Record):
    role: Role
    content: Annotated[str | None, BeforeValidator(_join_parts)] = None
    reasoning_content: OptionalText = None
    reasoning: OptionalText = None
    refusal: OptionalText = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None
    weight: Literal[0, 1] | None = None
    is_bad_turn: bool | None = None
    hint: Annotated[str | None, Field(max_length=MAX_HINT_CHARACTERS), BeforeValidator(_none_if_blank)] = None
    faulty_span: OptionalText = None

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        for field in ("hint", "is_bad_turn", "faulty_span", "tool_calls"):
            if self.role != "assistant" and getattr(self, field):
                raise ValueError(f"`{field}` is on a {self.role} message; move it to the assistant's turn")
        for field in ("hint", "faulty_span"):
            if getattr(self, field) and not self.is_bad_turn:
                raise ValueError(f'`{field}` is on a turn that is not flagged; add "is_bad_turn": true or remove it')
        if self.model_extra and self.model_extra.get("function_call"):
            raise ValueError("`function_call` is not read; write the call under `tool_calls`")
        return self

    @model_validator(mode="after")
    def _gather_text(self) -> Self:
        if self.role != "assistant":
            return self
        if self.reasoning and not self.reasoning_content:
            self.reasoning_content, self.reasoning = self.reasoning, None
        self.content = self.content or self.refusal or self.content
        thought, closed, rest = (self.content or "").partition("</think>")
        # Where the prompt opens the block, only its end is logged.
        opened_by_prompt = closed and not self.reasoning_content and "<think>" not in thought
        if opened_by_prompt or thought.lstrip().startswith("<think>"):
            thought = thought.lstrip().removeprefix("<think>").strip("\n")
            self.reasoning_content, self.content = self.reasoning_content or _none_if_blank(thought), rest.lstrip("\n")
        return self


class Session(Record):
    id: OptionalText = None
    outcome: Annotated[Outcome | None, BeforeValidator(_none_if_blank)] = None
    opted_out: bool | None = None
    group: OptionalText = None
    tools: list[dict[str, Any]] | None = None
    template_kwargs: dict[str, Any] | None = None
    messages: list[Message] = Field(max_length=MAX_MESSAGES)
