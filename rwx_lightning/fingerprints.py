"""A digest of the package's own code. In a cache's key, it keeps an upgrade from reading what it would not write."""

import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parent


def code_digest(*packages: str) -> bytes:
    """Of the Python files and templates in these subpackages."""
    digest = hashlib.sha256()
    for package in packages:
        sources = [file for file in (_PACKAGE / package).rglob("*") if file.suffix in (".py", ".jinja")]
        assert sources, f"there is no package {package}"
        for source in sorted(sources):
            digest.update(source.read_bytes())
    return digest.digest()
