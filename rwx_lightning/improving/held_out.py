"""Divide the tasks into those to learn from and those to compare on."""

import hashlib
import json
from pathlib import Path

from rwx_lightning.environments.tasks import Task, read_tasks
from rwx_lightning.errors import InputError
from rwx_lightning.files import write_whole
from rwx_lightning.settings.improving import ImproveSettings


def write_split(settings: ImproveSettings) -> tuple[Path, Path]:
    """The files of the training tasks and of the held-out ones."""
    tasks = read_tasks(settings.input, "input")
    if isinstance(settings.held_out, Path):
        training, held_out = tasks, read_tasks(settings.held_out, "held_out")
        trained = set(map(_identity, training))
        if leaked := [task for task in held_out if _identity(task) in trained]:
            raise InputError(
                f"held_out: the task {leaked[0].id}, or its group, is in the input too; remove it from one."
            )
    else:
        training, held_out = _split(tasks, settings.held_out)
    if not (training and held_out):
        raise InputError(f"held_out: {len(tasks):,} tasks leave none on one side; add tasks, or change the share.")
    folder = settings.output / "tasks"
    return _saved(training, folder / "training.jsonl"), _saved(held_out, folder / "held_out.jsonl")


def _identity(task: Task) -> str:
    """Its group, or else what it asks, so that a copy under another id is on the same side."""
    if task.fields.get("group") is not None:
        return task.group
    return json.dumps({key: value for key, value in task.fields.items() if key != "id"}, sort_keys=True)


def _split(tasks: list[Task], share: float) -> tuple[list[Task], list[Task]]:
    """A task's side depends on nothing but the task, so it stays held out under any seed and in a longer file."""
    identities = [_identity(task) for task in tasks]
    if len(set(identities)) == 1 and "group" not in tasks[0].fields:  # The environment makes up each task in `reset`.
        identities = [task.id for task in tasks]
    training: list[Task] = []
    held_out: list[Task] = []
    for task, identity in zip(tasks, identities, strict=True):
        place = int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4]) / 2**32
        (held_out if place < share else training).append(task)
    return training, held_out


def _saved(tasks: list[Task], path: Path) -> Path:
    write_whole(path, "".join(json.dumps(task.fields) + "\n" for task in tasks))
    return path
