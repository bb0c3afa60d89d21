"""Write a Potato project for some sessions. Opening it again adds sessions, and changes none that it has."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from rwx_lightning.corrections.traces import trace_of, turn_indexes
from rwx_lightning.corrections.withdrawals import Withdrawals
from rwx_lightning.errors import InputError
from rwx_lightning.files import new_file
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.privacy.opt_outs import NO_USER_ID
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.settings.review import ReviewSettings
from rwx_lightning.versions import Stored

CONFIG, ORIGINALS, TRACES = "config.yaml", "originals.jsonl", "traces.jsonl"
_SOURCES = "sources.txt"

_HEADER = "# A Potato project, written by rwx_lightning.review. Opening it again writes this file anew.\n"
_CONTEXT = Path(__file__).with_name("context.html")
# Potato puts each item, unescaped, in a script element. An invisible word joiner keeps its text from ending that.
_ENDS_SCRIPT = re.compile(r"<(?=/script|!--)", re.IGNORECASE)


def without_joiners(value: Any) -> Any:
    return json.loads(json.dumps(value).replace("<\\u2060", "<"))


def is_ours(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / CONFIG).read_bytes().startswith(_HEADER.encode())


def originals(folder: Path) -> dict[str, Session]:
    path = folder / ORIGINALS
    return {session.id: session for _, session in Reader(path)} if path.is_file() else {}


def sources(folder: Path) -> list[Path]:
    """The folders that the project's sessions were read from."""
    path = folder / _SOURCES
    return list(map(Path, json.loads(path.read_bytes()))) if path.is_file() else []


def _is_selected(session: Session, select: str) -> bool:
    is_flagged = any(message.is_bad_turn for message in session.messages)
    return {"all": True, "flagged": is_flagged, "failed": session.outcome == "failure"}[select]


def write_project(settings: ReviewSettings) -> Counter[str]:
    folder, counts = settings.output, Counter[str]()
    if not is_ours(folder) and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"output: {folder} holds other files; name a new folder, or one that `review` wrote.")
    Stored.PROJECT.version_in(folder, "output")
    reader = Reader(settings.input, settings, skip=[folder]) if settings.input else None
    folders = sorted({*sources(folder), *(file.resolve().parent for file in (reader.files if reader else ()))})
    withdrawals, sessions = Withdrawals(settings, folders), originals(folder)
    for name, session in list(sessions.items()):
        reason = withdrawals.reason(session)
        if reason == NO_USER_ID:
            raise InputError(f"opt_out_list: session {name!r} of the project has {NO_USER_ID}; start a new one.")
        if reason:
            del sessions[name]
            counts[f"left out: {reason}"] += 1
    counts["already in the project"] = len(sessions)
    if reader:
        with setting_aside(settings.bad_records) as reader.set_aside:
            for where, session in reader:
                known = sessions.get(session.id)
                if known and known.fingerprint() != session.fingerprint():
                    raise InputError(f"{where}: {folder} has another session with this id; name a new output.")
                if reason := withdrawals.reason(session):
                    counts[f"left out: {reason}"] += 1
                    sessions.pop(session.id, None)
                elif not known and _is_selected(session, settings.select) and turn_indexes(session):
                    sessions[session.id], counts["added"] = session, counts["added"] + 1
                elif not known:
                    counts["left out: not selected, or with no turn"] += 1
    folder.chmod(0o700)
    with new_file(folder / CONFIG, "output") as file:
        file.write((_HEADER + yaml.safe_dump(_config(settings), sort_keys=False)).encode())
    Stored.PROJECT.mark(folder)
    with new_file(folder / _SOURCES, "output") as file:
        file.write(json.dumps(list(map(str, folders))).encode())
    with new_file(folder / ORIGINALS, "output") as file:
        file.writelines(session.line() for session in sessions.values())
    with new_file(folder / TRACES, "output") as file:
        for number, session in enumerate(sessions.values(), start=1):
            # Potato shows its text field as HTML, so that holds nothing from the session.
            item = {"id": session.id, "title": f"Session {number}: {session.outcome or 'no outcome'}"}
            file.write(_ENDS_SCRIPT.sub(r"<\\u2060", json.dumps(item | trace_of(session))).encode() + b"\n")
    if not sessions:
        raise InputError(f"input: there is no session to review under select={settings.select}; name some, or use all.")
    return +counts


def _config(settings: ReviewSettings) -> Json:
    scheme = {
        "annotation_type": "trajectory_edit",
        "name": "label",  # Under any other name, Potato's own exporter finds nothing.
        "description": "Rewrite the turns that were wrong. Later steps still follow the original turn.",
    }
    return {
        "annotation_task_name": "Correct the agent",
        "host": "127.0.0.1",
        "task_dir": ".",
        "data_files": [TRACES],
        "item_properties": {"id_key": "id", "text_key": "title"},
        "output_annotation_dir": "annotation_output",
        "user_config": {"allow_all_users": True},
        "require_password": False,
        "annotation_schemes": [scheme | settings.editor.model_dump()],
        "custom_footer_html": _CONTEXT.read_text(encoding="utf-8"),
    }
