"""What every command shares: finding the packaged files, and ending a user's mistake with one message."""

import signal
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rwx_lightning.command_line import require_quotes
from rwx_lightning.console import printable
from rwx_lightning.errors import EXPECTED, InputError, TerminatedError, first_line


def packaged(name: str) -> Path:
    """A top-level folder of the repository. A wheel carries it inside the package."""
    package = Path(__file__).parent
    if (package / name).is_dir():
        return package / name
    return package.parent / name


FIXTURES = packaged("data_fixtures") / "sessions.jsonl"


def report(error: Exception) -> int:
    """Print an error, with a traceback only if it is none of those expected. Returns the exit code."""
    if isinstance(error, TerminatedError):
        print(error, file=sys.stderr, flush=True)
        return 128 + signal.SIGTERM
    if isinstance(error, EXPECTED):
        print("Error:", printable(str(error)), file=sys.stderr, flush=True)
    else:
        traceback.print_exception(error)
    return 1


def _made_folder(key: str, value: object) -> str:
    """Hydra makes its output folder before a command starts, and would fail there with a traceback."""
    if value in (None, ""):
        sys.exit(report(InputError(f"{key}: name a folder.")))
    folder = Path(str(value)).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(report(InputError(f"{key}: cannot make the folder {folder} ({error.strerror}); name another.")))
    return str(folder)


OmegaConf.register_new_resolver("fixtures", lambda: str(FIXTURES), replace=True)
OmegaConf.register_new_resolver("folder", _made_folder, replace=True)


def plain(config: DictConfig) -> dict[str, Any]:
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {first_line(error)}.") from None
    return dict(values)


def command(name: str) -> Callable[[Callable[[dict[str, Any]], None]], Callable[[], None]]:
    """Make a Hydra app of a function, with `conf/NAME.yaml` as its config."""

    def decorate(function: Callable[[dict[str, Any]], None]) -> Callable[[], None]:
        @wraps(function)
        def guarded(config: DictConfig) -> None:
            try:
                function(plain(config))
            except EXPECTED as error:
                sys.exit(report(error))

        app = hydra.main(str(packaged("conf")), name, version_base="1.3")(guarded)

        @wraps(app)
        def main() -> None:
            try:
                require_quotes(sys.argv[1:])
            except InputError as error:
                sys.exit(report(error))
            app()

        return main

    return decorate
