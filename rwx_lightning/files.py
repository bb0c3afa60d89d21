"""Write files so that no half of one is ever seen."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from rwx_lightning.errors import InputError


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def draft_of(path: Path, writer: str = "") -> Path:
    """A hidden name beside `path`, for what is not whole yet, or no longer."""
    return path.with_name(f".{path.name}{writer}.draft")


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def whole_file(path: Path, shared: bool = False) -> Iterator[Path]:
    """A place beside `path` to make a file or folder in. It is moved to `path` if the block ends well.

    If other processes may write the same content there, say that it is `shared`.
    """
    draft = draft_of(path, secrets.token_hex(4) if shared else "")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        if path.is_dir():  # The user may have put files of their own in it.
            for file in draft.iterdir():
                file.replace(path / file.name)
        else:
            draft.replace(path)
    finally:
        remove(draft)


def write_whole(path: Path, text: str, shared: bool = False) -> None:
    with whole_file(path, shared) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def new_file(path: Path, key: str) -> Iterator[BinaryIO]:
    """`whole_file`, opened for writing by one run at a time. `key` is the setting that named it."""
    if path.is_dir():
        raise InputError(f"{key}: {path} is a folder; name a file.")
    lock = path.with_name(f".{path.name}.lock")
    with _locked(lock, path, key):
        try:
            with whole_file(path) as draft, draft.open("wb", buffering=2**20) as file:
                yield file
        finally:
            lock.unlink(missing_ok=True)


def locked_folder(path: Path, key: str) -> AbstractContextManager[None]:
    return _locked(path / ".lock", path, key)


@contextmanager
def _locked(lock_file: Path, path: Path, key: str) -> Iterator[None]:
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{key}: another run is using {path}; wait for it, or name another.") from None
    except OSError as error:
        raise InputError(f"{key}: cannot write to {path} ({error.strerror}); name another.") from None
    with lock:
        yield


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rwx_lightning"
