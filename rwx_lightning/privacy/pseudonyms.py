"""Keyed hashes for personal ids, which stay the same across sessions."""

import hashlib
import hmac
import re
import secrets
from pathlib import Path

from filelock import FileLock

from rwx_lightning.files import user_cache

_HASHED = re.compile(r"(id|user|group)-[0-9a-f]{16}")


def is_pseudonym(value: str) -> bool:
    return bool(_HASHED.fullmatch(value))


def key_file() -> Path:
    """Kept apart from any output, since with the key a guessed address could be confirmed."""
    return user_cache() / "pseudonym_key"


class Pseudonyms:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self.key_id = hashlib.sha256(key).hexdigest()[:8]  # Tells whether a file's hashes were made with this key.

    @classmethod
    def existing(cls) -> "Pseudonyms | None":
        return cls(key_file().read_bytes()) if key_file().is_file() else None

    @classmethod
    def made_if_needed(cls) -> "Pseudonyms":
        path = key_file()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                path.write_bytes(secrets.token_bytes(32))
            return cls(path.read_bytes())

    def of(self, field: str, value: str) -> str:
        """`field` is `id`, `user_id` or `group`."""
        digest = hmac.digest(self._key, value.encode(), "sha256").hex()[:16]
        return f"{field.removesuffix('_id')}-{digest}"
