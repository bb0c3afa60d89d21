"""Gather a log that has a message in each record, such as a chat table's rows, into a record for each conversation."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from rwx_lightning.logs import record_fields
from rwx_lightning.logs.consent import OPTED_OUT, mentions_opt_out, opts_out
from rwx_lightning.logs.formats import api
from rwx_lightning.logs.providers import responses
from rwx_lightning.logs.raw import Raw
from rwx_lightning.sessions.schema import Json


class _ConversationKey(NamedTuple):
    """Neighbouring messages are of one conversation if they agree in both fields."""

    array_line: int
    session_id: str | None


def is_loose_message(record: Json) -> bool:
    """Whether the record is a single message, or a single item of the Responses API."""
    is_message = "role" in record or record.get("type") in responses.ITEM_TYPES
    return is_message and not api.matches(record)


def gather_loose_messages(records: Iterator[Raw]) -> Iterator[Raw]:
    """Each array of messages, or each run of them with one session id, becomes a record."""
    for conversation, group in groupby(records, _conversation_of):
        if conversation is None:
            yield from group
        else:
            yield _as_one_record(list(group), conversation.session_id)


def _conversation_of(raw: Raw) -> _ConversationKey | None:
    record = raw.object_or_empty()
    if not is_loose_message(record):
        return None
    return _ConversationKey(raw.array_line, record_fields.session_id(record))


def _as_one_record(raws: list[Raw], session_id: str | None) -> Raw:
    """A request to the Responses API, whose `input` is the messages."""
    messages = [raw.parse() for raw in raws]
    fields: Json = {}
    if session_id:
        fields["conversation"] = session_id
        fields["timestamp"] = record_fields.time_of(messages[0])
    for message in messages:
        user = record_fields.user_of(message)
        if user is not None:
            fields["user_id"] = user
            break
    if any(mentions_opt_out(raw.text) for raw in raws) and opts_out(messages):
        fields[OPTED_OUT] = True

    # The messages go in as they were written, so that a record that is set aside shows them so.
    opening = json.dumps(fields | {"input": []}).encode().removesuffix(b"]}")
    text = opening + b",".join(raw.text for raw in raws) + b"]}"
    return raws[0]._replace(text=text)
