"""tau-bench results. Its tools report a failure as a result that starts with `Error`."""

from collections.abc import Iterator

from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded

_FULL_REWARD = 1 - 1e-6  # A reward is a float, and may fall just short of 1.


def matches(record: Json) -> bool:
    return "traj" in record and "messages" not in record


def outcome(reward: float | None) -> str:
    if reward is None:
        return "incomplete"
    if reward >= _FULL_REWARD:
        return "success"
    return "failure"


def read(record: Json) -> Iterator[Item]:
    messages = decoded(record.pop("traj"))
    for message in messages:
        if str(message["role"]).lower() == "tool":
            has_failed = str(message.get("content")).startswith(("Error", "Unknown action"))
            message.setdefault("is_error", has_failed)
    # A run that crashed has no messages, and a reward of zero that says nothing of the agent.
    reward = record["reward"] if messages else None
    labels = {"outcome": outcome(reward), "group": record["task_id"]}
    yield labels | record | {"messages": messages}
