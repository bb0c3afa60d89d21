"""An evaluation's sessions, read as every command reads them."""

from collections.abc import Iterator
from pathlib import Path

from rwx_lightning.errors import InputError
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.privacy.opt_outs import OptOuts
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import HintTaskSettings

_CACHES = ("judge_cache", "server_cache")
_WRITTEN = {"hints": ["sessions.jsonl"], "regenerate": ["generations.jsonl"], "ab": ["users.parquet"]}


def read(settings: HintTaskSettings, path: Path | None = None) -> Iterator[tuple[str, Session]]:
    path, bad_records = path or settings.only_input, settings.bad_records
    if bad_records and (number := list(settings.inputs.values()).index(path)):  # One file for each input.
        bad_records = bad_records.with_stem(f"{bad_records.stem}-{number + 1}")
    written = [settings.output / name for name in ("results.json", "report.html", *_WRITTEN.get(settings.task, []))]
    caches = [settings.output / name for name in _CACHES]
    reader = Reader(path, settings.model_copy(update={"bad_records": bad_records}), writes=written, skip=caches)
    with setting_aside(bad_records) as reader.set_aside:
        yield from reader
    if not reader.counts["sessions"]:
        raise InputError(f"input: {path} holds no session.")


def read_allowed(settings: HintTaskSettings, path: Path) -> Iterator[tuple[str, Session]]:
    """Without the sessions of those who opted out."""
    sessions = OptOuts(settings.opt_out_list).flagged(read(settings, path))
    return ((where, session) for where, session in sessions if not session.opted_out)
