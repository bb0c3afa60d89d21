"""Quoting for Hydra and the shell: in commands to run or to print, and in those that a user types."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from rwx_lightning.errors import InputError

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


def require_quotes(arguments: list[str]) -> None:
    """Refuse a value that Hydra can read only in quotes, such as a path with `=`, and show how to write it."""
    is_sweep = "-m" in arguments or "--multirun" in arguments
    for argument in arguments:
        key, _, value = argument.partition("=")
        if not value or argument.startswith("-") or value.startswith(("{", "'", '"')) or _hydra_reads(argument):
            continue
        quoted = f"{key}={_quoted(value, is_sweep)}"
        if _hydra_reads(quoted):  # If not, the fault is in the key, and Hydra says so.
            raise InputError(
                f"{key_of(argument)}: Hydra cannot read {value} as it stands; "
                f"quote it, once for Hydra and once for the shell: {_for_shell(quoted)}"
            )


def _hydra_reads(argument: str) -> bool:
    try:
        OverridesParser.create().parse_override(argument)
    except HydraException:
        return False
    return True


def _quoted(value: str, is_sweep: bool) -> str:
    """The items of a list, and the values of a sweep, are quoted one by one."""
    if value.startswith("[") and value.endswith("]"):
        return f"[{_quoted(value[1:-1], is_sweep=True)}]"
    items = value.split(",") if is_sweep else [value]
    return ",".join(_written(item.strip()) for item in items)


def _for_shell(argument: str) -> str:
    """Double quotes are easier to read around Hydra's single ones, but the shell still acts on some signs in them."""
    if set(argument) & set('"$`\\!'):
        return shlex.quote(argument)
    return f'"{argument}"'


def key_of(written: str) -> str:
    """`+loss.lambda=0` sets `loss.lambda`."""
    return written.lstrip("+~").partition("=")[0]


@dataclass(frozen=True)
class CommandLine:
    """One of the package's commands, such as `train`, with its Hydra overrides."""

    name: str
    overrides: tuple[str, ...] = ()

    def changed(self, changes: Mapping[str, object]) -> "CommandLine":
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
