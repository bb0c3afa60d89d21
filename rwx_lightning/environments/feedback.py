"""Flag the turns that an environment finds wrong, with its hint or with one made from the right calls."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, model_validator

from rwx_lightning.environments.outcomes import EnvironmentFaultError
from rwx_lightning.environments.right_calls import RightCall, correction
from rwx_lightning.sessions.schema import MAX_HINT_CHARACTERS, Message
from rwx_lightning.sessions.values import as_list, reason_for


class _Feedback(BaseModel):
    """What `_get_feedback` says of one turn."""

    model_config = ConfigDict(extra="forbid")

    turn: NonNegativeInt
    hint: str | None = Field(None, max_length=MAX_HINT_CHARACTERS)
    faulty_span: str | None = None
    faulty_span_skip: NonNegativeInt = 0
    right_calls: list[RightCall] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.right_calls and (self.hint or self.faulty_span):
            raise ValueError("give right_calls, or a hint with its span, but not both")
        return self


def apply_feedback(given: Any, messages: list[Message]) -> None:
    """`given` is what the hook returned: nothing, one item of feedback, or a list of them."""
    try:
        items = [_Feedback.model_validate(item) for item in as_list(given or [])]
    except ValidationError as error:
        raise EnvironmentFaultError(reason_for(error)) from None
    for item in items:
        if item.turn >= len(messages) or messages[item.turn].role != "assistant":
            raise EnvironmentFaultError("`turn` is not the index of an assistant's message")
        _flag(messages[item.turn], item)


def _flag(turn: Message, feedback: _Feedback) -> None:
    hint, span, skip = feedback.hint, feedback.faulty_span, feedback.faulty_span_skip
    # A reply in place of a call gets no hint. The model would learn to open a call, but not how that goes on.
    if feedback.right_calls and turn.tool_calls:
        made = correction(turn, feedback.right_calls)
        if made is None:  # The turn made just these calls.
            return
        hint, span, skip = made
    turn.is_bad_turn = True
    turn.curation = [{"source": "environment"}]
    if hint and len(hint) <= MAX_HINT_CHARACTERS:
        turn.hint = hint
    if span:
        turn.faulty_span = span
    if skip:
        turn.faulty_span_skip = skip
