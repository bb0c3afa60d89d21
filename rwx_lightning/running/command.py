"""What every command shares: finding the packaged files, and ending a user's mistake with one message."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rwx_lightning.errors import InputError, NonFiniteError, first_line


def packaged(name: str) -> Path:
    """A top-level folder of the repository. A wheel carries it inside the package."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


FIXTURES = packaged("data_fixtures") / "sessions.jsonl"


def _fail(error: Exception) -> NoReturn:
    if os.environ.get("LOCAL_RANK", "0") == "0":  # Every rank meets the same error.
        printable = (character if character.isprintable() else repr(character)[1:-1] for character in str(error))
        print("Error:", "".join(printable), file=sys.stderr, flush=True)
    sys.exit(1)


def _made_folder(key: str, value: object) -> str:
    """Hydra makes its output folder before a command starts, and would fail there with a traceback."""
    if value in (None, ""):
        _fail(InputError(f"{key}: name a folder."))
    folder = Path(str(value)).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        _fail(InputError(f"{key}: cannot make the folder {folder} ({error.strerror}); name another."))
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
            except (InputError, NonFiniteError) as error:
                _fail(error)

        app: Callable[[], None] = hydra.main(str(packaged("conf")), name, version_base="1.3")(guarded)
        return app

    return decorate
