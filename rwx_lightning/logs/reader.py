"""The one reader behind every command: files of any known format in, sessions out."""

import hashlib
import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from rwx_lightning.doubling import first_failing
from rwx_lightning.errors import InputError, first_problem
from rwx_lightning.files import new_file
from rwx_lightning.logs import formats
from rwx_lightning.logs.consent import flag_opt_outs, mentions_opt_out, opts_out
from rwx_lightning.logs.joining import Joiner
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.logs.overwriting import check_bad_records, refuse_overwriting
from rwx_lightning.logs.padding import unpad
from rwx_lightning.logs.sources import Raw, find_files, raw_records
from rwx_lightning.sessions.calls import IDS_RECUR, Call, Item, ToolStatus, Trace
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.sessions.tool_schemas import normal_tools, tools_on_messages
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.settings.common import ReadSettings
from rwx_lightning.tool_calls.failures import mark_failures

SetAside = Callable[[Json], object]

_FIELD_ORDER = tuple(Session.model_fields)


class Reader:
    """Iterating yields each session after its `FILE:LINE`. Every session has an id, and no two have the same.

    The first bad record stops it, unless there is a `set_aside` to take such records with their reasons.
    """

    def __init__(
        self,
        path: Path,
        settings: ReadSettings | None = None,
        *,
        key: str = "input",
        writes: Iterable[Path] = (),
        skip: Iterable[Path] = (),
        set_aside: SetAside | None = None,
    ) -> None:
        """`key` is the setting that named `path`.

        `writes` is the files that the command will replace, none of which may be an input. `skip` is the folders of its
        own under `path`, such as a cache.
        """
        self.settings, self.set_aside = settings or ReadSettings(), set_aside
        self.counts: Counter[str] = Counter()  # Of the latest pass.
        skipped = [other.resolve() for other in (*skip, self.settings.tools, self.settings.bad_records) if other]
        found = find_files(path, key)
        self.files = {file: found[file] for file in found if not any(map(file.resolve().is_relative_to, skipped))}
        if not self.files:
            raise InputError(f"{key}: {path} is also named as an output or as the tools; name another.")
        outputs = dict.fromkeys(writes, "output")
        refuse_overwriting(outputs, [*self.files, *filter(None, (self.settings.tools, self.settings.opt_out_list))])
        if self.settings.bad_records:
            check_bad_records(self.settings.bad_records, outputs)
        self._read = formats.chosen(self.settings.format)
        self._tools = read_tools(self.settings.tools) if self.settings.tools else []

    def fingerprint(self) -> str:
        """Changes whenever the sessions would, short of a change to this package."""
        plugin = inspect.getmodule(self._read)
        parts = [
            self.settings.model_dump(include=set(ReadSettings.model_fields)),
            self._tools,
            inspect.getsource(plugin) if plugin else None,
        ]
        for file, name in self.files.items():
            for source in filter(None, (file, formats.potato.pairs_file(file))):
                with source.open("rb") as opened:
                    parts.append([name, hashlib.file_digest(opened, "sha256").hexdigest()])
        return hashlib.sha256(
            json.dumps(parts, default=lambda value: getattr(value, "pattern", str(value))).encode()
        ).hexdigest()

    def __iter__(self) -> Iterator[tuple[str, Session]]:
        return ((where, session) for where, session, _ in self._checked())

    def lines(self) -> Iterator[tuple[Session, bytes]]:
        """Each session with its line of a sessions file, in half the time of `Session.line`."""
        return ((session, to_json(fields) + b"\n") for _, session, fields in self._checked())

    def _checked(self) -> Iterator[tuple[str, Session, Json]]:
        self.counts.clear()
        first_seen: dict[str, str] = {}
        with closing(Joiner(self.counts)) as joiner:
            for file, name in self.files.items():
                for raw in formats.gather_loose_messages(formats.potato.records(file)):
                    where, sessions = f"{file}:{raw.line}", []
                    self.counts["records"] += 1
                    with self._guard(where, raw):
                        sessions = self._take(raw, where, name + raw.label, joiner)
                    for fields, ids_recur in sessions:
                        with self._guard(where, raw if len(sessions) == 1 else fields):
                            yield where, *self._session(fields, where, first_seen, ids_recur)
            for where, fields in joiner.sessions():
                with self._guard(where, fields):
                    yield where, *self._session(fields, where, first_seen, ids_recur=True)

    def _take(self, raw: Raw, where: str, name: str, joiner: Joiner) -> list[tuple[Json, bool]]:
        """The record's whole sessions. Its calls go to the joiner."""
        if not isinstance(record := raw.parse(), dict):
            raise RecordError("not a JSON object; write one session or request a record")
        # A user's own reader may make the flag out of any field.
        may_opt_out = mentions_opt_out(raw.text) or not formats.is_built_in(self.settings.format)
        record_opts_out = may_opt_out and opts_out(record)  # Now, since reading takes the record apart.
        items = _items(self._read, record)
        for item in items:
            _normalise(item, raw.is_table_row)
        if may_opt_out:
            flag_opt_outs(items, record_opts_out)
        sessions = []
        for item in items:
            if isinstance(item, Call | Trace | ToolStatus):
                joiner.add(item, where, name)
                continue
            is_unnamed = item.get("id") is None or not str(item["id"]).strip()
            ids_recur = item.pop(IDS_RECUR, False) or is_unnamed
            sessions.append((item | {"id": name} if is_unnamed else item, ids_recur))
        return sessions

    def _session(self, fields: Json, where: str, first_seen: dict[str, str], ids_recur: bool) -> tuple[Session, Json]:
        pair_results(fields["messages"])
        tools = fields.pop("tools", None) or tools_on_messages(fields["messages"]) or self._tools
        for key in fields.keys() & {"id", "outcome", "group", "user_id", "opted_out"}:
            if fields[key] is None or not str(fields[key]).strip():
                del fields[key]
            elif type(fields[key]) is int and key != "opted_out":
                fields[key] = str(fields[key])
        fields |= {"tools": tools} if tools else {}
        fields |= {"outcome": str(fields["outcome"]).strip().lower()} if "outcome" in fields else {}
        fields = {key: fields[key] for key in _FIELD_ORDER if key in fields} | fields
        try:
            session = Session.model_validate(fields, strict=True)
        except ValidationError:  # Perhaps only "true" for true.
            session = Session.model_validate(fields)
            fields = session.model_dump(exclude_unset=True)
        if session.id in first_seen:
            if not ids_recur:
                raise RecordError(
                    f"duplicate id {session.id[:80]!r}, first at {first_seen[session.id]}; make ids unique or, "
                    "if the records are requests of one session, call the field session_id"
                )
            session.id = fields["id"] = _numbered(session.id, first_seen)
        first_seen[session.id] = where
        if mark_failures(session, self.settings.error_pattern):
            fields = session.model_dump(exclude_unset=True)
        self._count(session)
        return session, fields

    def _count(self, session: Session) -> None:
        counts = self.counts
        statuses = [message.is_error for message in session.messages if message.role == "tool"]
        counts["sessions"] += 1
        counts["sessions with a user id"] += bool(session.user_id)
        counts["tool results"] += len(statuses)
        counts["tool results with a status"] += len(statuses) - statuses.count(None)
        counts["tool errors"] += statuses.count(True)
        for parts in [message.other_parts for message in session.messages if message.other_parts]:
            counts.update(f"parts that cannot be trained on: {str(part.get('type'))[:40]}" for part in parts)

    @contextmanager
    def _guard(self, where: str, record: Raw | Json) -> Iterator[None]:
        try:
            yield
        except (RecordError, ValidationError) as error:
            reason = ": ".join(first_problem(error)) if isinstance(error, ValidationError) else str(error)
            if self.set_aside is None:
                raise InputError(f"{where}: {reason}.") from None
            self.counts["bad records set aside"] += 1
            text = record.text.decode(errors="backslashreplace") if isinstance(record, Raw) else json.dumps(record)
            self.set_aside({"where": where, "reason": reason, "record": text})


def _items(read: formats.Read, record: Json) -> list[Item]:
    try:
        return list(read(record))
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"a field has the wrong type: {error}"
        raise RecordError(f"the record does not follow its format ({cause})") from None


def _normalise(item: Item, is_table_row: bool) -> None:
    if isinstance(item, Call):
        item.tools = normal_tools(item.tools)
        unpad(item.messages, item.tools, is_table_row)
        unpad(item.reply, item.tools, is_table_row)
        item.messages, item.reply = normal_messages(item.messages), normal_messages(item.reply)
    elif isinstance(item, dict):
        item["tools"] = normal_tools(item.get("tools"))
        unpad(item.get("messages"), item["tools"], is_table_row)
        item["messages"] = normal_messages(item.get("messages"))


def _numbered(name: str, taken: dict[str, str]) -> str:
    """The first of `name#2`, `name#3`, ... that is free."""
    copies = first_failing(lambda number: f"{name}#{number + 1}" in taken)
    return f"{name}#{copies + 1}"


def read_tools(path: Path) -> list[Any]:
    try:
        tools = [raw.parse() for raw in raw_records(path)]
    except RecordError as error:
        raise InputError(f"tools: {path}: {error}.") from None
    if len(tools) == 1 and isinstance(tools[0], dict):
        tools = tools[0].get("tools") or tools[0].get("functions") or tools
    tools = normal_tools(tools)
    if not (tools and all(isinstance(tool, dict) and "name" in tool.get("function", tool) for tool in tools)):
        raise InputError(f"tools: {path} is not a list of tool schemas, each with a name.")
    return list(tools)


@contextmanager
def setting_aside(path: Path | None) -> Iterator[SetAside | None]:
    """Takes bad records into the file `path`, which appears only if the block ends well."""
    if path is None:
        yield None
        return
    with new_file(path, "bad_records") as file:
        yield lambda record: file.write(json.dumps(record).encode() + b"\n")
