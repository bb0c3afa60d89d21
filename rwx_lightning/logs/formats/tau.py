"""tau-bench results. Its tools report a failure as a result that starts with `Error`."""

from collections.abc import Iterator

from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded


def matches(record: Json) -> bool:
    return "traj" in record and "messages" not in record


def outcome(reward: float | None) -> str:
    return "incomplete" if reward is None else "success" if reward >= 1 - 1e-6 else "failure"


def read(record: Json) -> Iterator[Item]:
    messages = decoded(record.pop("traj"))
    for message in messages:
        if str(message["role"]).lower() == "tool":
            message.setdefault("is_error", str(message.get("content")).startswith(("Error", "Unknown action")))
    # A run that crashed has no messages, and a reward of zero that says nothing of the agent.
    labels = {"outcome": outcome(record["reward"] if messages else None), "group": record["task_id"]}
    yield labels | record | {"messages": messages}
