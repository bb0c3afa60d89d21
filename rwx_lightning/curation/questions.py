"""What the judges are asked. Each class is the form of one answer, and its question is in judging/prompts.

A `reason` is the first field, so that the judge writes it before the verdict. The classes are described in comments,
because a docstring would go into the JSON schema, which is sent to the judge and is part of its cache's key.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, ValidationInfo

from rwx_lightning.judging.judges import Answer


def _was_shown(number: int, info: ValidationInfo) -> int:
    shown_messages = info.context or 0
    if not 0 <= number < shown_messages:
        raise ValueError("no such message")
    return number


MessageNumber = Annotated[int, AfterValidator(_was_shown)]


# How hard was the task, and did the user follow up or show dissatisfaction?
class Screening(Answer):
    question = "screening"
    reason: str
    difficulty: Literal[1, 2, 3, 4, 5]
    follow_up: bool
    dissatisfaction: Literal["none", "low", "medium", "high"]


# Did the session succeed?
class Outcome(Answer):
    question = "outcome"
    seats = 2
    reason: str
    outcome: Literal["success", "failure", "incomplete"]


# Which message is the user's first complaint, and which requirement does it say was missed?
class Requirement(Answer):
    question = "requirement"
    complaint: MessageNumber | None
    requirement: str
    basis: Literal["stated", "inferred", "new"]
    evidence: list[MessageNumber]


# Which turns are responsible for missing that requirement?
class Blame(Answer):
    question = "blame"
    seats = 3
    reason: str
    turns: list[MessageNumber]


# Could the agent have avoided this failed call?
class ToolError(Answer):
    question = "tool_error"
    reason: str
    verdict: Literal["avoidable", "unavoidable", "unsure"]
    requirement: str
    evidence: list[MessageNumber]


# The first check against hindsight: could the requirement be known before the turn?
class Evidence(Answer):
    question = "evidence"
    reason: str
    knowable: bool


# What should the agent have been told before the turn, and which of its words are the mistake?
class Hint(Answer):
    question = "hint"
    hints: list[str]
    faulty_span: str


# Does an error's message state a rule, such that one hint serves all the calls that fail with it?
class GroupHint(Answer):
    question = "group_hint"
    reason: str
    hint: str
    argument: str


# The second check against hindsight: does all that a hint claims follow from the session before the turn?
class Claims(Answer):
    question = "claims"
    reason: str
    supported: bool
