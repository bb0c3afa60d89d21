"""Write a Potato project for some sessions. Opening it again adds sessions, and changes none that it has."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import yaml

from rwx_lightning.corrections.grounds import grounds_of
from rwx_lightning.corrections.potato.config import (
    CONFIG,
    LAST_PAGE,
    LAST_PAGE_FILE,
    OVERVIEW,
    TRACES,
    config_of,
    item_line,
)
from rwx_lightning.corrections.potato.places import update_places
from rwx_lightning.corrections.withdrawals import Withdrawals
from rwx_lightning.errors import InputError
from rwx_lightning.files import new_file, write_whole
from rwx_lightning.logs.formats.potato.edits import tools_named_in
from rwx_lightning.logs.formats.potato.traces import turn_indexes
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.privacy.opt_outs import NO_USER_ID
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.review import ReviewSettings
from rwx_lightning.versions import Stored

# These are our own files in a project. Potato reads none of them.
_ORIGINALS = "originals.jsonl"
_SOURCES = "sources.txt"
_TOOL_NAMES = "tool_names.txt"

_HEADER = "# A Potato project, written by rwx_lightning.review. Opening it again writes this file anew.\n"


def is_ours(folder: Path) -> bool:
    """Whether `review` wrote the project in a folder."""
    config = folder / CONFIG
    return config.is_file() and config.read_bytes().startswith(_HEADER.encode())


def originals(folder: Path) -> dict[str, Session]:
    """The project's sessions by id, with all that a trace leaves out."""
    path = folder / _ORIGINALS
    if not path.is_file():
        return {}
    return {session.id: session for _, session in Reader(path)}


def sources(folder: Path) -> list[Path]:
    """The folders that the project's sessions were read from."""
    return [Path(source) for source in _stored_list(folder / _SOURCES)]


def tool_names(folder: Path) -> set[str]:
    """The tools in the logs that the project was opened with, even in sessions that were not selected."""
    return set(_stored_list(folder / _TOOL_NAMES))


def _stored_list(path: Path) -> list[str]:
    if not path.is_file():
        return []
    return json.loads(path.read_bytes())


def write_project(settings: ReviewSettings) -> Counter[str]:
    """Make the project, or bring it up to date. Returns how many sessions were added, kept and left out."""
    folder = settings.output
    if not is_ours(folder) and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"output: {folder} holds other files; name a new folder, or one that `review` wrote.")
    Stored.PROJECT.version_in(folder, "output")

    reader = Reader(settings.input, settings, skip=[folder]) if settings.input else None
    source_folders = set(sources(folder))
    if reader:
        source_folders.update(file.resolve().parent for file in reader.files)

    selection = _Selection(settings, Withdrawals(settings, sorted(source_folders)))
    selection.keep(originals(folder).values())
    if reader:
        with setting_aside(settings.bad_records) as reader.set_aside:
            for where, session in reader:
                selection.offer(where, session)

    # An empty project is written too, so that the sessions of users who opted out are removed.
    _write_files(settings, selection, sorted(source_folders))
    if not selection.sessions:
        raise InputError(f"input: there is no session to review under select={settings.select}; name some, or use all.")
    return Counter({what: count for what, count in selection.counts.items() if count})


class _Selection:
    """The sessions that a project is to hold, and a count of what became of each that was considered."""

    def __init__(self, settings: ReviewSettings, withdrawals: Withdrawals) -> None:
        self._settings = settings
        self._withdrawals = withdrawals
        self.sessions: dict[str, Session] = {}
        self.tool_names: set[str] = set()  # Those of all the sessions that were offered.
        self.counts: Counter[str] = Counter()

    def keep(self, existing: Iterable[Session]) -> None:
        """Start with the sessions that the project already has, except those that were withdrawn since."""
        for session in existing:
            reason = self._withdrawals.reason(session)
            if reason == NO_USER_ID:
                raise InputError(
                    f"opt_out_list: session {session.id!r} of the project has {NO_USER_ID}; start a new one."
                )
            if reason:
                self.counts[f"left out: {reason}"] += 1
            else:
                self.sessions[session.id] = session
        self.counts["already in the project"] = len(self.sessions)

    def offer(self, where: str, session: Session) -> None:
        """Add a session of the input, if it is new and selected. If it is withdrawn, remove it."""
        known = self.sessions.get(session.id)
        if known and known.fingerprint() != session.fingerprint():
            raise InputError(f"{where}: {self._settings.output} has another session with this id; name a new output.")
        if reason := self._withdrawals.reason(session):
            self.counts[f"left out: {reason}"] += 1
            self.sessions.pop(session.id, None)
            return
        self.tool_names.update(tools_named_in(session))
        if known:
            return
        if self._is_selected(session) and turn_indexes(session):
            self.sessions[session.id] = session
            self.counts["added"] += 1
        else:
            self.counts["left out: not selected, or with no turn"] += 1

    def _is_selected(self, session: Session) -> bool:
        if self._settings.select == "flagged":
            return any(message.is_bad_turn for message in session.messages)
        if self._settings.select == "failed":
            return session.outcome == "failure"
        return True


def _write_files(settings: ReviewSettings, selection: _Selection, source_folders: list[Path]) -> None:
    folder = settings.output
    sessions = list(selection.sessions.values())
    folder.chmod(0o700)  # It holds session text.
    config = _HEADER + yaml.safe_dump(config_of(settings.editor), sort_keys=False)
    with new_file(folder / CONFIG, "output") as file:
        file.write(config.encode())
    Stored.PROJECT.mark(folder)
    _write_json(folder / _SOURCES, [str(source) for source in source_folders])
    _write_json(folder / _TOOL_NAMES, sorted(tool_names(folder) | selection.tool_names))
    with new_file(folder / _ORIGINALS, "output") as file:
        file.writelines(session.line() for session in sessions)
    with new_file(folder / TRACES, "output") as file:
        file.writelines(item_line(session, number) for number, session in enumerate(sessions, start=1))
    _write_json(folder / LAST_PAGE_FILE, LAST_PAGE)
    _write_json(folder / OVERVIEW, [grounds_of(session) for session in sessions])
    update_places(folder, list(selection.sessions))


def _write_json(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value) + "\n")
