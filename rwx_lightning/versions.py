"""The versions of what is stored. Each opens every earlier one, and what carries no version is of the first."""

from enum import Enum
from pathlib import Path

from rwx_lightning.errors import InputError
from rwx_lightning.files import whole_file

_FILE = "format.txt"


class Stored(Enum):
    RUN = ("run folder", 2)
    CHECKPOINT = ("checkpoint", 2)
    JUDGE_CACHE = ("cache of answers", 1)
    PROJECT = ("review project", 1)

    def __init__(self, description: str, version: int) -> None:
        self.description, self.version = description, version

    def known(self, version: object, place: object, key: str) -> int:
        """Refuses a version that this code cannot read. `key` is the setting that named the `place`."""
        if str(version) not in map(str, range(1, self.version + 1)):
            raise InputError(
                f"{key}: {place} is a {self.description} of format {str(version)[:20]}, and this version reads up to "
                f"{self.version}; upgrade rwx_lightning."
            )
        return int(str(version))

    def version_in(self, folder: Path, key: str) -> int:
        file = folder / _FILE
        return self.known(file.read_text(errors="replace").strip() if file.is_file() else 1, folder, key)

    def mark(self, folder: Path) -> None:
        with whole_file(folder / _FILE, shared=True) as draft:
            draft.write_text(f"{self.version}\n")
