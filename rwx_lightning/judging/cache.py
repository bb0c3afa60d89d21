"""Keep an endpoint's answers on disk, so that a run which is repeated or resumed pays for none of them twice."""

import hashlib
import json
from pathlib import Path

from rwx_lightning.files import write_whole
from rwx_lightning.sessions.schema import Json
from rwx_lightning.versions import Stored


def cache_key(request: Json, extra_body: Json, sample: int) -> str:
    """Changing this loses every answer that users have stored."""
    written = json.dumps([request, extra_body, sample], sort_keys=True)
    return hashlib.sha256(written.encode()).hexdigest()


class AnswerCache:
    """A folder with a JSON file for each answered request, which holds the choice that the server sent."""

    def __init__(self, folder: Path, setting: str) -> None:
        Stored.JUDGE_CACHE.version_in(folder, setting)  # Refuses a cache of a later format.
        self._folder = folder

    def read(self, key: str) -> Json:
        """Raises FileNotFoundError if no answer is stored, and ValueError if it is damaged."""
        choice: Json = json.loads(self._path(key).read_bytes())
        return choice

    def write(self, key: str, choice: Json) -> None:
        path = self._path(key)
        if not path.parent.exists():
            Stored.JUDGE_CACHE.mark(self._folder)
        write_whole(path, json.dumps(choice), shared=True)  # Another shard may have asked the same.

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"
