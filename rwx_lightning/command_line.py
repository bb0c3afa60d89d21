"""Commands that a run prints, quoted so that they can be pasted into a shell."""

import re
import shlex
from dataclasses import dataclass

_NEEDS_NO_QUOTES = re.compile(r"[\w./-]+", re.ASCII)


def _override(key: str, value: object) -> str:
    """Hydra has a grammar of its own, inside the shell's."""
    text = str(value)
    if _NEEDS_NO_QUOTES.fullmatch(text):
        return f"{key}={text}"
    escaped = text.replace("'", "\\'")
    return f"{key}='{escaped}'"


def key_of(override: str) -> str:
    """`+loss.lambda=0` sets `loss.lambda`."""
    return override.lstrip("+~").partition("=")[0]


@dataclass(frozen=True)
class CommandLine:
    """One of the package's commands, such as `train`, with its Hydra overrides."""

    name: str
    overrides: tuple[str, ...] = ()

    def changed(self, changes: dict[str, object]) -> "CommandLine":
        """With some keys set anew, or removed where the value is None."""
        kept = [override for override in self.overrides if key_of(override) not in changes]
        added = [_override(key, value) for key, value in changes.items() if value is not None]
        return CommandLine(self.name, (*kept, *added))

    def __str__(self) -> str:
        return shlex.join(["python", "-m", f"rwx_lightning.{self.name}", *self.overrides])
