"""What an environment's process answers with."""

from typing import NamedTuple

from rwx_lightning.sessions.schema import Json


class EnvironmentFaultError(Exception):
    """The environment hung, crashed, or raised outside a tool. That ends its session, and no other."""


class Opening(NamedTuple):
    """What a session starts with, besides its task."""

    observation: str  # What `reset` adds to the prompt.
    tools: list[Json]  # Those that are not methods, and so may differ from task to task.
    has_reward: bool


class ToolResult(NamedTuple):
    """What a call gave."""

    content: str
    is_error: bool


def tool_error(cause: object) -> ToolResult:
    return ToolResult(f"Error: {cause}", is_error=True)
