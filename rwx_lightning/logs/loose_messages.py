"""Gather a log that has a message in each record, such as a chat table's rows, into a record for each conversation."""

import json
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from rwx_lightning.logs.consent import OPTED_OUT, mentions_opt_out, opts_out
from rwx_lightning.logs.formats import api, responses
from rwx_lightning.logs.raw import Raw
from rwx_lightning.sessions.schema import Json


class _ConversationKey(NamedTuple):
    """Neighbouring messages are of one conversation if they agree in both fields."""

    array_line: int
    session_id: str | None


def gather_loose_messages(records: Iterator[Raw]) -> Iterator[Raw]:
    """If the file starts with a single message, each array, or each run with one session id, becomes a record."""
    first = next(records, None)
    if first is None:
        return
    records = chain([first], records)
    if _conversation_of(first) is None:
        yield from records
        return
    for conversation, group in groupby(records, _conversation_of):
        if conversation is None:
            yield from group
        else:
            yield _as_one_record(list(group), conversation.session_id)


def _conversation_of(raw: Raw) -> _ConversationKey | None:
    """None unless the record is a single message, or a single item of the Responses API."""
    record = raw.object_or_empty()
    is_message = "role" in record or record.get("type") in responses.ITEM_TYPES
    if not is_message or api.matches(record):
        return None
    return _ConversationKey(raw.array_line, api.session_id(record))


def _as_one_record(raws: list[Raw], session_id: str | None) -> Raw:
    """A request to the Responses API, whose `input` is the messages."""
    messages = [raw.parse() for raw in raws]
    fields: Json = {}
    if session_id:
        fields["conversation"] = session_id
        fields["timestamp"] = api.time_of(messages[0])
    for message in messages:
        user = api.user_of(message)
        if user is not None:
            fields["user_id"] = user
            break
    if any(mentions_opt_out(raw.text) for raw in raws) and opts_out(messages):
        fields[OPTED_OUT] = True

    # The messages go in as they were written, so that a record that is set aside shows them so.
    opening = json.dumps(fields | {"input": []}).encode().removesuffix(b"]}")
    text = opening + b",".join(raw.text for raw in raws) + b"]}"
    return raws[0]._replace(text=text)
