"""Packages that only some features need."""

from collections.abc import Iterator
from contextlib import contextmanager

from rwx_lightning.errors import InputError


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    """Enclose the import of an optional package, so that its absence is an error that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{feature} needs the package {error.name}; install it with: pip install 'rwx-lightning[{extra}]'"
        ) from None
