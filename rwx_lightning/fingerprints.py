"""A digest of the package's own code. In a cache's key, it keeps an upgrade from reading what it would not write."""

import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parent


def code_digest(*packages: str) -> bytes:
    """Of the Python files and templates in these subpackages, and of the top-level modules, which any may use."""
    sources = list(_PACKAGE.glob("*.py"))
    for package in packages:
        assert (_PACKAGE / package).is_dir(), f"there is no package {package}"
        sources += [file for file in (_PACKAGE / package).rglob("*") if file.suffix in (".py", ".jinja")]
    digest = hashlib.sha256()
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.digest()
