"""Commands to run or to print, quoted so that they can be pasted into a shell."""

import re
import shlex
from dataclasses import dataclass

from hydra.core.override_parser.types import Quote, QuotedString

_NEEDS_NO_QUOTES = re.compile(r"[\w./-]+", re.ASCII)
_READS_AS_ANOTHER_TYPE = re.compile(r"null|true|false|nan|-?(inf|[\d_.]+(e-?\d+)?)", re.IGNORECASE)


def override(key: str, value: object) -> str:
    return f"{key}={_written(value)}"


def _written(value: object) -> str:
    """Hydra has a grammar of its own, inside the shell's."""
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(item)}" for key, item in value.items()) + "}"
    text = str(value)
    if _NEEDS_NO_QUOTES.fullmatch(text) and not _READS_AS_ANOTHER_TYPE.fullmatch(text):
        return text
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def key_of(written: str) -> str:
    """`+loss.lambda=0` sets `loss.lambda`."""
    return written.lstrip("+~").partition("=")[0]


@dataclass(frozen=True)
class CommandLine:
    """One of the package's commands, such as `train`, with its Hydra overrides."""

    name: str
    overrides: tuple[str, ...] = ()

    def changed(self, changes: dict[str, object]) -> "CommandLine":
        """With some keys set anew, or removed where the value is None."""
        kept = [written for written in self.overrides if key_of(written) not in changes]
        added = [override(key, value) for key, value in changes.items() if value is not None]
        return CommandLine(self.name, (*kept, *added))

    @property
    def arguments(self) -> list[str]:
        """What follows `python`."""
        return ["-m", f"rwx_lightning.{self.name}", *self.overrides]

    def __str__(self) -> str:
        return shlex.join(["python", *self.arguments])
