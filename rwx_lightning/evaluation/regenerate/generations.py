"""generations.jsonl: the replies that were written, saved so that they can be graded again."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from rwx_lightning.console import with_progress
from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.regenerate.cases import Case
from rwx_lightning.evaluation.regenerate.requests import Request, conditions_of, requests_for
from rwx_lightning.files import new_file
from rwx_lightning.logs.sources import raw_records
from rwx_lightning.sessions.schema import Message, Record
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.settings.evaluation import EvaluateSettings


class Generation(Record):
    """One line of the file: a reply that was written in place of a recorded turn."""

    session: str
    turn: int
    condition: str
    sample: int
    reply: Message
    has_unreadable_call: bool | None = None
    is_cut_off: bool | None = None  # By the limit on its tokens.

    def line(self) -> bytes:
        return json.dumps(self.model_dump(exclude_none=True)).encode() + b"\n"


def write_generations(path: Path, settings: EvaluateSettings, cases: list[Case], notes: list[str]) -> bool:
    """Have each case written again under both conditions. Returns whether every reply could be had."""
    missing: Counter[str] = Counter()
    with new_file(path, "output") as file:
        for generation in with_progress(_generated(settings, cases, missing), "replies"):
            file.write(generation.line())
        notes += [f"{count:,} replies are missing: {reason}." for reason, count in missing.items()]
        if not file.tell():  # An error inside this block leaves an earlier file as it was.
            key = "server" if settings.server.base_url else "model.max_length"
            raise InputError(" ".join([f"{key}: no reply could be had.", *notes]))
    return not missing


def read_generations(path: Path) -> Iterator[Generation]:
    for raw in raw_records(path):
        try:
            yield Generation.model_validate(raw.parse())
        except (RecordError, ValidationError):
            raise InputError(f"{path}:{raw.line}: this is not a generation that `evaluate` saved.") from None


def _generated(settings: EvaluateSettings, cases: list[Case], missing: Counter[str]) -> Iterator[Generation]:
    # Imported late, since a local model needs torch and a server does not.
    if settings.server.base_url:
        from rwx_lightning.evaluation.regenerate.from_server import write_replies
    else:
        from rwx_lightning.evaluation.regenerate.locally import write_replies

    requests_by_model: dict[str, list[Request]] = {}  # A model that serves both conditions is loaded once.
    for condition in conditions_of(settings):
        requests = requests_by_model.setdefault(condition.model, [])
        requests += requests_for(cases, condition, settings.regenerate)

    for model_name, requests in requests_by_model.items():
        replies = write_replies(settings, model_name, requests, missing)
        for request, reply in zip(requests, replies, strict=True):
            if reply is None:
                continue
            yield Generation(
                session=request.case.session.id,
                turn=request.case.turn,
                condition=request.condition.name,
                sample=request.sample,
                reply=reply.as_turn(request.case.turn),
                has_unreadable_call=reply.has_unreadable_call or None,
                is_cut_off=reply.is_cut_off or None,
            )
