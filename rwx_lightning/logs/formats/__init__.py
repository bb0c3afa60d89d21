"""The log formats. Each has `matches(record)`, and `read(record)`, which yields sessions or calls."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice
from typing import Any

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.logs.consent import OPTED_OUT, mentions_opt_out, opts_out
from rwx_lightning.logs.formats import api, atif, langfuse, otel, potato, preferences, responses, sharegpt, tau, tau2
from rwx_lightning.logs.sources import Raw
from rwx_lightning.sessions.calls import Item
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import RecordError

__all__ = ["Read", "chosen", "gather_loose_messages", "is_built_in"]

Read = Callable[[Json], Iterable[Item]]

_FORMATS: dict[str, Any] = {
    "tau2_bench": tau2,
    "tau_bench": tau,
    "atif": atif,
    "potato": potato,
    "preferences": preferences,
    "sharegpt": sharegpt,
    "otel": otel,
    "langfuse": langfuse,
    **dict.fromkeys(("sessions", "openai", "responses", "anthropic"), api),
}


def _detect(record: Json) -> Iterable[Item]:
    for candidate in _FORMATS.values():
        if candidate.matches(record):
            items: Iterable[Item] = candidate.read(record)
            return items
    if "function" in record or "parameters" in record or "input_schema" in record:
        raise RecordError("this is a tool's schema, not a session; pass its file as `tools`")
    raise RecordError("the record has no `messages`, and is in no format that docs/logs.md lists")


def is_built_in(name: str | Json) -> bool:
    return isinstance(name, str) and "." not in name


def chosen(name: str | Json) -> Read:
    """A format by its name, a user's function by its import path, or an object for Hydra to build."""
    if name == "detect":
        return _detect
    if is_built_in(name):
        if name not in _FORMATS:
            raise InputError(f"format: {name!r} is none of detect, {', '.join(_FORMATS)}.")
        read: Read = _FORMATS[str(name)].read
        return read
    from hydra.utils import get_object, instantiate

    with blaming("format", "name a function that can be imported"):
        plugin: Read = instantiate(name) if isinstance(name, dict) else get_object(name)
    return plugin


def _conversation_of(raw: Raw) -> tuple[int, str | None] | None:
    """None unless the record is a single message or Responses item."""
    try:
        record = raw.parse()
    except RecordError:
        return None
    is_loose = isinstance(record, dict) and ("role" in record or record.get("type") in responses.ITEM_TYPES)
    return (raw.array, api.session_id(record)) if is_loose and not api.matches(record) else None


def gather_loose_messages(records: Iterator[Raw]) -> Iterator[Raw]:
    """In a file of single messages, each array, or each run with one session id, becomes a record."""
    first = list(islice(records, 1))
    if not (first and _conversation_of(first[0])):
        yield from chain(first, records)
        return
    for conversation, group in groupby(chain(first, records), _conversation_of):
        if conversation is None:
            yield from group
            continue
        raws = list(group)
        rows = [raw.parse() for raw in raws]
        opening = {"conversation": conversation[1], "timestamp": api.time_of(rows[0])} if conversation[1] else {}
        opening |= next(({"user_id": user} for user in map(api.user_of, rows) if user is not None), {})
        if any(mentions_opt_out(raw.text) for raw in raws) and opts_out(rows):
            opening[OPTED_OUT] = True
        items = b",".join(raw.text for raw in raws)
        yield raws[0]._replace(text=json.dumps(opening | {"input": []}).encode()[:-2] + items + b"]}")
