"""Keyed hashes for personal ids, which stay the same across sessions."""

import hashlib
import hmac
import re
import secrets
from pathlib import Path
from typing import Self

from filelock import FileLock

from rwx_lightning.files import user_cache, whole_file

_KEY_BYTES = 32
_HASH_DIGITS = 16
_HASHED = re.compile(rf"(id|user|group)-[0-9a-f]{{{_HASH_DIGITS}}}")


def is_pseudonym(value: str) -> bool:
    return bool(_HASHED.fullmatch(value))


def key_file() -> Path:
    """The key is kept apart from any output, since whoever has it can confirm a guess at a hashed id."""
    return user_cache() / "pseudonym_key"


class Pseudonyms:
    """Hashes ids with the secret key in the user's cache folder."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.key_id = hashlib.sha256(key).hexdigest()[:8]  # Tells whether a file's hashes were made with this key.

    @classmethod
    def existing(cls) -> Self | None:
        path = key_file()
        if not path.is_file():
            return None
        return cls(path.read_bytes())

    @classmethod
    def made_if_needed(cls) -> Self:
        path = key_file()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with whole_file(path) as draft:
                    draft.write_bytes(secrets.token_bytes(_KEY_BYTES))
            return cls(path.read_bytes())

    def of(self, field: str, value: str) -> str:
        """The pseudonym of an `id`, a `user_id` or a `group`, such as `user-3f9a0c1d5e7b2468`."""
        digest = hmac.digest(self._key, value.encode(), "sha256").hex()[:_HASH_DIGITS]
        return f"{field.removesuffix('_id')}-{digest}"
