"""Keep the token cache small, and free of text that has left its log.

The cache has a folder, called an entry, for each preparation of a sessions file.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

VERDICTS = "hint_verdicts"  # A folder of the cache, with one inside it for each model.
TOKENS_FILE = "tokens.arrow"  # In each entry.
MAX_BYTES = 50 * 2**30
MAX_IDLE_SECONDS = 30 * 24 * 3600

_NAME_LENGTH = 32
_ENTRY_NAME = re.compile(rf"[0-9a-f]{{{_NAME_LENGTH}}}(\.draft)?")


class Origin(NamedTuple):
    """One of the sources that an entry was made from."""

    source: str  # The file, folder or glob, as an absolute path, or the dataset.
    files: list[str]
    content: str  # A digest that changes with the sessions, and with who has opted out.

    def supersedes(self, earlier: "Origin") -> bool:
        is_same_log = self.source == earlier.source or self.files == earlier.files
        return is_same_log and self.content != earlier.content


def write_origins(entry: Path, origins: list[Origin]) -> None:
    for number, origin in enumerate(origins):
        (entry / f"origin{number}.json").write_text(json.dumps(origin))


def name_for(identity: str) -> str:
    """A name in the cache for the thing that `identity` describes."""
    return hashlib.sha256(identity.encode()).hexdigest()[:_NAME_LENGTH]


def lock_of(entry: Path) -> FileLock:
    return FileLock(entry.with_suffix(".lock"))


def hold(tokens: Path, reader: object) -> None:
    """Keep an entry from being pruned while `reader` lives."""
    descriptor = os.open(tokens, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    weakref.finalize(reader, os.close, descriptor)


def _remove_unless_held(entry: Path) -> None:
    with (entry / TOKENS_FILE).open("r+b") as tokens, suppress(BlockingIOError):
        fcntl.flock(tokens, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(entry)


def prune(cache_dir: Path, current: Path, origins: list[Origin]) -> None:
    """Remove the entries that `current` supersedes, that have lost their log, or that were used longest ago."""
    current.touch()  # An entry's modification time is its last use.
    entries = [path for path in cache_dir.iterdir() if _is_entry(path)]
    room = MAX_BYTES
    for entry in sorted(entries, key=_last_use, reverse=True):
        with suppress(OSError, Timeout), lock_of(entry).acquire(blocking=False):  # Another run may be at work on it.
            size = sum(file.stat().st_size for file in entry.iterdir())
            if entry != current and (size > room or _is_idle(entry) or _is_outdated(entry, origins)):
                _remove_unless_held(entry)
            else:
                room -= size
    for verdicts in cache_dir.glob(f"{VERDICTS}/*"):
        if _is_idle(verdicts):
            shutil.rmtree(verdicts, ignore_errors=True)


def _is_entry(path: Path) -> bool:
    """The user may keep other things in the same folder."""
    return bool(_ENTRY_NAME.fullmatch(path.name)) and (path / TOKENS_FILE).exists()


def _last_use(entry: Path) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:
        return 0


def _is_idle(entry: Path) -> bool:
    return time.time() - _last_use(entry) > MAX_IDLE_SECONDS


def _is_outdated(entry: Path, current: list[Origin]) -> bool:
    origins = [Origin(*json.loads(file.read_bytes())) for file in entry.glob("origin*.json")]
    if not origins:  # The entry was left by a run that was killed, or by a version that wrote no origin.
        return True
    if any(new.supersedes(origin) for new in current for origin in origins):
        return True
    return not all(Path(file).exists() for origin in origins for file in origin.files)
