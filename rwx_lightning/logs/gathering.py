"""Give the records of a file as the formats take them: a stream of events or of messages becomes one record."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path

from rwx_lightning.logs import formats
from rwx_lightning.logs.formats import potato
from rwx_lightning.logs.formats.agents import claude_code, codex, gemini_cli, openhands
from rwx_lightning.logs.loose_messages import gather_loose_messages, is_loose_message
from rwx_lightning.logs.raw import Raw
from rwx_lightning.sessions.schema import Json

_AGENTS_WITH_EVENTS = (codex, gemini_cli, openhands, claude_code)
_MOST_BAD_OPENING_RECORDS = 10
_EVENT_FILE = re.compile(r"event-\d+-.*\.json")  # OpenHands saves each event of a conversation in a file.


def files_by_log(files: Iterable[Path]) -> Iterator[list[Path]]:
    """Each file on its own, except that the event files of a folder are one log."""
    for _, group in groupby(files, lambda file: file.parent if _EVENT_FILE.fullmatch(file.name) else file):
        log = list(group)
        if len(log) > 1:
            log.sort(key=_event_number)
        yield log


def gathered_records(files: list[Path], may_be_events: bool) -> Iterator[Raw]:
    """The records of one log. Its first sound record decides how it is read."""
    records: Iterator[Raw] = chain.from_iterable(map(potato.records, files))
    opening = []
    first: Json = {}
    for raw in islice(records, _MOST_BAD_OPENING_RECORDS + 1):
        opening.append(raw)
        first = raw.object_or_empty()
        if first:
            break
    records = chain(opening, records)
    if is_loose_message(first):
        return gather_loose_messages(records)
    if may_be_events and not formats.is_known(first):
        for agent in _AGENTS_WITH_EVENTS:
            if agent.is_event(first):
                return _gather_events(records, agent.EVENTS)
    return records


def _event_number(path: Path) -> int:
    return int(path.name.split("-")[1])


def _gather_events(records: Iterator[Raw], key: str) -> Iterator[Raw]:
    """One record that lists the events under `key`, for the file or for each array. A bad line stays a record."""
    events_by_array: dict[int, list[Raw]] = {}
    for raw in records:
        if raw.object_or_empty():
            events_by_array.setdefault(raw.array_line, []).append(raw)
        else:
            yield raw
    for events in events_by_array.values():
        listed = b",".join(event.text for event in events)
        yield events[0]._replace(text=b'{"%b": [%b]}' % (key.encode(), listed))
