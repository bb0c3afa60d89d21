"""Read tasks: JSON objects that each have a `prompt`, and whatever else the environment's `reset` takes."""

from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, ValidationError

from rwx_lightning.errors import InputError
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.logs.sources import find_files, raw_records
from rwx_lightning.sessions.schema import Json, Message, Record
from rwx_lightning.sessions.values import RecordError, reason_for
from rwx_lightning.settings.evaluation import MAX_TURNS


class Task(NamedTuple):
    """One thing for the agent to do."""

    id: str
    group: str  # Tasks of one group are alike, so they are held out together, and count as one in an interval.
    prompt: list[Message]
    max_turns: int | None
    fields: Json  # The whole record, for `reset`.


class _KnownFields(Record):
    """The fields of a task that are read here, and not only by the environment."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str | None = None
    group: str | None = None
    max_turns: Annotated[int, Field(ge=1, le=MAX_TURNS)] | None = None


def read_tasks(path: Path, key: str) -> list[Task]:
    """The tasks of a file, a folder or a glob. `key` is the setting that named it."""
    tasks: dict[str, Task] = {}
    for file in find_files(path, key):
        for raw in raw_records(file):
            try:
                task = _task(raw.parse(), number=len(tasks) + 1)
            except (RecordError, ValidationError) as error:
                raise InputError(f"{file}:{raw.line}: {reason_for(error)}.") from None
            if task.id in tasks:
                raise InputError(f"{file}:{raw.line}: an earlier task has this id; give each its own, or none.")
            tasks[task.id] = task
    if not tasks:
        raise InputError(f"{key}: {path} holds no task.")
    return list(tasks.values())


def _task(record: Any, number: int) -> Task:
    if not isinstance(record, dict) or record.get("prompt") is None:
        raise RecordError("a task needs a `prompt`, which is a text or a list of messages")
    known = _KnownFields.model_validate(record)
    task_id = known.id or f"task-{number}"
    return Task(task_id, known.group or task_id, _prompt(record["prompt"]), known.max_turns, record)


def _prompt(written: Any) -> list[Message]:
    if isinstance(written, str):
        return [Message(role="user", content=written)]
    normal = normal_messages(deepcopy(written))
    pair_results(normal)
    messages = [Message.model_validate(message) for message in normal]
    if not messages or messages[-1].role == "assistant":
        raise RecordError("the prompt must end with a message for the agent to answer")
    for message in messages:
        if message.other_parts:
            raise RecordError("the prompt has an image or another part that is not text")
        if message.role == "assistant":  # The model did not write this turn, so it is not to be imitated.
            message.weight = 0
    return messages
