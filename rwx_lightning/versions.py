"""The versions of what is stored. Each opens every earlier one, and what carries no version is of the first."""

from enum import Enum
from pathlib import Path
from typing import Any

from rwx_lightning.errors import InputError
from rwx_lightning.files import write_whole

_FILE = "format.txt"


class Stored(Enum):
    """A kind of stored data, with the version of it that this code writes."""

    RUN = ("run folder", 2)
    CHECKPOINT = ("checkpoint", 2)
    JUDGE_CACHE = ("cache of answers", 1)
    PROJECT = ("review project", 1)

    def __init__(self, description: str, version: int) -> None:
        self.description = description
        self.version = version

    def known(self, version: object, place: object, key: str) -> int:
        """Refuses a version that this code cannot read. `key` is the setting that named the `place`."""
        readable = [str(number) for number in range(1, self.version + 1)]
        if str(version) not in readable:
            raise InputError(
                f"{key}: {place} is a {self.description} of format {str(version)[:20]}, and this version reads up to "
                f"{self.version}; upgrade rwx_lightning."
            )
        return int(str(version))

    def version_in(self, folder: Path, key: str) -> int:
        file = folder / _FILE
        if not file.is_file():
            return 1
        return self.known(file.read_text(errors="replace").strip(), folder, key)

    def mark(self, folder: Path) -> None:
        write_whole(folder / _FILE, f"{self.version}\n", shared=True)


def checkpoint_version(checkpoint: dict[str, Any], key: str = "ckpt_path") -> int:
    return Stored.CHECKPOINT.known(checkpoint.get("format", 1), "this", key)
