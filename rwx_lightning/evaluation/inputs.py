"""An evaluation's sessions, read as every command reads them."""

from collections.abc import Iterator
from pathlib import Path

from rwx_lightning.errors import InputError
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.privacy.opt_outs import OptOuts
from rwx_lightning.reports.findings import REPORT_FILE, RESULTS_FILE
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import EvaluateSettings

# What the tasks put in the output folder, besides their findings. None of it may be taken for an input.
JUDGE_CACHE = "judge_cache"
SERVER_CACHE = "server_cache"
SESSIONS_FILE = "sessions.jsonl"
GENERATIONS_FILE = "generations.jsonl"
USERS_FILE = "users.parquet"
_FILES_BY_TASK = {"hints": [SESSIONS_FILE], "regenerate": [GENERATIONS_FILE], "tool_errors": [], "ab": [USERS_FILE]}


def read(settings: EvaluateSettings, path: Path) -> Iterator[tuple[str, Session]]:
    """Each session of one of the inputs, after its `FILE:LINE`."""
    bad_records = _bad_records_file(settings, path)
    written = [RESULTS_FILE, REPORT_FILE, *_FILES_BY_TASK[settings.task]]
    reader = Reader(
        path,
        settings.model_copy(update={"bad_records": bad_records}),
        writes=[settings.output / name for name in written],
        skip=[settings.output / JUDGE_CACHE, settings.output / SERVER_CACHE],
    )
    with setting_aside(bad_records) as set_aside:
        reader.set_aside = set_aside
        yield from reader
    if not reader.counts["sessions"]:
        raise InputError(f"input: {path} holds no session.")


def read_allowed(settings: EvaluateSettings, path: Path) -> Iterator[Session]:
    """The sessions of one of the inputs, without those of users who opted out."""
    opt_outs = OptOuts(settings.opt_out_list)
    for _, session in opt_outs.flagged(read(settings, path)):
        if not session.opted_out:
            yield session


def _bad_records_file(settings: EvaluateSettings, path: Path) -> Path | None:
    """Each input has a file of its own: `bad.jsonl` for the first, `bad-2.jsonl` for the second, and so on."""
    named = settings.bad_records
    number = list(settings.inputs.values()).index(path) + 1
    if named is None or number == 1:
        return named
    return named.with_stem(f"{named.stem}-{number}")
