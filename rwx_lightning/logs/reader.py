"""The one reader behind every command: files of any known format in, sessions out."""

import hashlib
import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json

from rwx_lightning.errors import InputError, first_line
from rwx_lightning.files import new_file
from rwx_lightning.logs import formats
from rwx_lightning.logs.consent import flag_opt_outs, mentions_opt_out, opts_out
from rwx_lightning.logs.counting import UNREAD, count_session
from rwx_lightning.logs.formats import potato
from rwx_lightning.logs.gathering import files_by_log, gathered_records
from rwx_lightning.logs.joining import Joiner
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.logs.overwriting import check_bad_records, refuse_overwriting
from rwx_lightning.logs.padding import unpad
from rwx_lightning.logs.raw import Raw
from rwx_lightning.logs.sources import find_files, raw_records
from rwx_lightning.logs.unread import Unread
from rwx_lightning.logs.validating import SessionIds, is_blank, validated_session
from rwx_lightning.sessions.calls import IDS_RECUR, Call, Item, ToolStatus, Trace
from rwx_lightning.sessions.schema import PROMPT_ROLES, Json, Session
from rwx_lightning.sessions.tool_schemas import has_name, normal_tools, tools_on_messages
from rwx_lightning.sessions.values import RecordError, reason_for
from rwx_lightning.settings.common import ReadSettings
from rwx_lightning.tool_calls.failures import mark_failures

SetAside = Callable[[Json], object]  # It takes a bad record's place, reason and text.


class _ReadSession(NamedTuple):
    """A session that is ready to hand out."""

    where: str  # `FILE:LINE`
    session: Session
    fields: Json  # The same session, as plain JSON values.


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
        system_prompt: Path | None = None,
    ) -> None:
        """`key` is the setting that named `path`.

        `writes` is the files that the command will replace, none of which may be an input. `skip` is the command's own
        folders under `path`, such as a cache. `system_prompt` is a text file, for the sessions that have none.
        """
        self.settings = settings or ReadSettings()
        self.set_aside = set_aside
        self.counts: Counter[str] = Counter()  # Of the latest pass.
        self.files = self._log_files(path, key, skip)
        self._protect_inputs(writes, system_prompt)
        self._default_prompt = _read_prompt(system_prompt) if system_prompt else None
        self._read = formats.chosen(self.settings.format)
        self._default_tools = read_tools(self.settings.tools) if self.settings.tools else []

    def _log_files(self, path: Path, key: str, skip: Iterable[Path]) -> dict[Path, str]:
        """Each file to read, with its short name."""
        not_logs = [other.resolve() for other in (*skip, self.settings.tools, self.settings.bad_records) if other]
        files = {}
        for file, name in find_files(path, key).items():
            resolved = file.resolve()
            if not any(resolved.is_relative_to(other) for other in not_logs):
                files[file] = name
        if not files:
            raise InputError(f"{key}: {path} is also named as an output or as the tools; name another.")
        return files

    def _protect_inputs(self, writes: Iterable[Path], system_prompt: Path | None) -> None:
        outputs = dict.fromkeys(writes, "output")
        other_inputs = [file for file in (self.settings.tools, self.settings.opt_out_list, system_prompt) if file]
        refuse_overwriting(outputs, [*self.files, *other_inputs])
        if self.settings.bad_records:
            check_bad_records(self.settings.bad_records, outputs)

    def fingerprint(self) -> str:
        """A digest that changes whenever the sessions would, short of a change to this package."""
        format_module = inspect.getmodule(self._read)  # It may be the user's own.
        parts = [
            self.settings.model_dump(include=set(ReadSettings.model_fields)),
            self._default_tools,
            self._default_prompt,
            inspect.getsource(format_module) if format_module else None,
        ]
        for file, name in self.files.items():
            parts.append([name, _file_digest(file)])
            pairs_file = potato.pairs_file(file)
            if pairs_file:
                parts.append([name, _file_digest(pairs_file)])
        text = json.dumps(parts, default=_setting_as_text)
        return hashlib.sha256(text.encode()).hexdigest()

    def __iter__(self) -> Iterator[tuple[str, Session]]:
        for where, session, _ in self._sessions():
            yield where, session

    def lines(self) -> Iterator[tuple[Session, bytes]]:
        """Each session with its line of a sessions file, in half the time of `Session.line`."""
        for _, session, fields in self._sessions():
            yield session, to_json(fields) + b"\n"

    def _sessions(self) -> Iterator[_ReadSession]:
        """One pass over the input. Whole sessions come as they are read, and those joined from calls at the end."""
        self.counts.clear()
        ids = SessionIds()
        with closing(Joiner(self.counts)) as joiner:
            for log in files_by_log(self.files):
                file = log[0]
                file_name = self.files[file]
                for raw in gathered_records(log, may_be_events=formats.is_built_in(self.settings.format)):
                    self.counts["records"] += 1
                    yield from self._sessions_of(raw, f"{file}:{raw.line}", f"{file_name}:{raw.number}", joiner, ids)
            for where, fields in joiner.sessions():
                with self._guard(where, fields):
                    yield self._finished(fields, where, ids, id_may_recur=True)

    def _sessions_of(
        self, raw: Raw, where: str, default_id: str, joiner: Joiner, ids: SessionIds
    ) -> Iterator[_ReadSession]:
        """The whole sessions of one record. Its calls go to the joiner."""
        whole_sessions = []
        with self._guard(where, raw):
            items = self._items(raw, where)
            for item in items:
                if isinstance(item, Call | Trace | ToolStatus):
                    joiner.add(item, where, default_id)
            whole_sessions = [item for item in items if not isinstance(item, Call | Trace | ToolStatus)]

        for fields in whole_sessions:
            id_may_recur = fields.pop(IDS_RECUR, False)
            if is_blank(fields.get("id")):
                fields = fields | {"id": default_id}
                id_may_recur = True
            bad_record = raw if len(whole_sessions) == 1 else fields  # Of a batch, only the bad session is set aside.
            with self._guard(where, bad_record):
                yield self._finished(fields, where, ids, id_may_recur)

    def _items(self, raw: Raw, where: str) -> list[Item]:
        """What the record's format makes of it, normalised and with its opt-outs flagged."""
        record = raw.parse()
        if not isinstance(record, dict):
            raise RecordError("not a JSON object; write one session or request a record")
        # A user's own reader may make the flag out of any field.
        may_opt_out = mentions_opt_out(raw.text) or not formats.is_built_in(self.settings.format)
        record_opts_out = may_opt_out and opts_out(record)  # This comes first, since reading takes the record apart.

        try:
            pieces = list(self._read(record))
            items = [piece for piece in pieces if not isinstance(piece, Unread)]
            for item in items:
                _normalise(item, raw.is_table_row)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else f"a field has the wrong type: {error}"
            raise RecordError(f"the record does not follow its format ({cause})") from None
        for piece in pieces:
            if isinstance(piece, Unread):
                self._leave_out(piece, where)
        if may_opt_out:
            flag_opt_outs(items, record_opts_out)
        return items

    def _leave_out(self, unread: Unread, where: str) -> None:
        self.counts[UNREAD + unread.reason] += 1
        if self.set_aside:
            self.set_aside({"where": where, "reason": unread.reason, "record": json.dumps(unread.logged)})

    def _finished(self, fields: Json, where: str, ids: SessionIds, id_may_recur: bool) -> _ReadSession:
        """Take the steps that need the whole session, and count it."""
        messages = fields["messages"]
        if self._default_prompt and messages and messages[0]["role"] not in PROMPT_ROLES:
            messages.insert(0, {"role": "system", "content": self._default_prompt})
        pair_results(messages)
        tools = fields.pop("tools", None) or tools_on_messages(messages) or self._default_tools
        if tools:
            fields["tools"] = tools
        session, fields = validated_session(fields)
        unique_id = ids.claim(session.id, where, id_may_recur)
        if unique_id != session.id:
            session.id = fields["id"] = unique_id
        has_changed = mark_failures(session, self.settings.error_pattern)
        if has_changed:
            fields = session.model_dump(exclude_unset=True)
        count_session(session, self.counts)
        return _ReadSession(where, session, fields)

    @contextmanager
    def _guard(self, where: str, record: Raw | Json) -> Iterator[None]:
        """If the block finds the record bad, set the record aside and go on, or else stop with its place."""
        try:
            yield
        except (RecordError, ValidationError) as error:
            reason = reason_for(error)
            if self.set_aside is None:
                raise InputError(f"{where}: {reason}.") from None
            self.counts["bad records set aside"] += 1
            text = record.text.decode(errors="backslashreplace") if isinstance(record, Raw) else json.dumps(record)
            self.set_aside({"where": where, "reason": reason, "record": text})


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _setting_as_text(value: object) -> str:
    """For a path or a regular expression. `str` would cut a long expression short."""
    return getattr(value, "pattern", str(value))


def _normalise(item: Item, is_table_row: bool) -> None:
    if isinstance(item, Call):
        item.tools = normal_tools(item.tools)
        unpad(item.messages, item.tools, is_table_row)
        unpad(item.reply, item.tools, is_table_row)
        item.messages = normal_messages(item.messages)
        item.reply = normal_messages(item.reply)
    elif isinstance(item, dict):
        item["tools"] = normal_tools(item.get("tools"))
        unpad(item.get("messages"), item["tools"], is_table_row)
        item["messages"] = normal_messages(item.get("messages"))


def _read_prompt(path: Path) -> str:
    try:
        prompt = path.read_text(encoding="utf-8-sig").rstrip("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"system_prompt: cannot read {path} ({first_line(error)}); name a file in UTF-8.") from None
    if not prompt.strip():
        raise InputError(f"system_prompt: {path} is empty.")
    return prompt


def read_tools(path: Path) -> list[Any]:
    """Read a file of tool schemas: a list of them, or an object that has the list under `tools` or `functions`."""
    try:
        records = [raw.parse() for raw in raw_records(path)]
    except RecordError as error:
        raise InputError(f"tools: {path}: {error}.") from None
    if len(records) == 1 and isinstance(records[0], dict):
        records = records[0].get("tools") or records[0].get("functions") or records
    tools = normal_tools(records)
    if not (tools and all(map(has_name, tools))):
        raise InputError(f"tools: {path} is not a list of tool schemas, each with a name.")
    return list(tools)


@contextmanager
def setting_aside(path: Path | None) -> Iterator[SetAside | None]:
    """Give a `set_aside` that writes bad records to the file `path`, which appears only if the block ends well."""
    if path is None:
        yield None
        return
    with new_file(path, "bad_records") as file:
        yield lambda record: file.write(json.dumps(record).encode() + b"\n")
