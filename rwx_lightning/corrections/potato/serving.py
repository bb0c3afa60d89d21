"""Run Potato as a program of its own, on this machine's loopback address alone."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from rwx_lightning.console import tell
from rwx_lightning.corrections.potato.config import CONFIG, HOST
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.extras import needing_extra

_POLL_SECONDS = 0.2
_OLDEST_VERSION = "2.16.7"  # Our scripts on its page need this one, as pyproject.toml says too.


def serve(folder: Path, port: int) -> None:
    """Serve a project until the command is interrupted. Potato saves each edit as it is made."""
    _check_installation()
    port = _free_port(port)
    command = [sys.executable, "-P", "-m", "potato", "start", CONFIG, "--host", HOST, "-p", str(port)]
    log = folder / "potato.log"
    # Potato would otherwise write the project's page into its own installation, which all projects share.
    environment = os.environ | {"POTATO_GENERATED_TEMPLATES_DIR": str(folder.resolve() / "templates")}

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It then stops Potato too, as Ctrl-C does.
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as potato,
    ):
        try:
            while potato.poll() is None and not _answers(port):
                time.sleep(_POLL_SECONDS)
            if potato.poll() is None:
                tell(f"Potato is at http://{HOST}:{port} until you press Ctrl-C. Sign in with any name.")
                sys.stdout.flush()
            potato.wait()
        except KeyboardInterrupt:
            return
        finally:
            potato.terminate()
    raise InputError(f"Potato stopped by itself; see {log}.")


def _check_installation() -> None:
    with needing_extra("review", "Serving a project"):
        from packaging.version import Version

        if find_spec("potato") is None:  # Potato is only looked for here, and never imported.
            raise ModuleNotFoundError(name="potato-annotation")
    installed = version("potato-annotation")
    if Version(installed) < Version(_OLDEST_VERSION):
        raise InputError(
            f"Serving a project needs Potato {_OLDEST_VERSION} or later, and {installed} is installed; "
            "upgrade it with: pip install 'rwx-lightning[review]'"
        )


def _free_port(port: int) -> int:
    """The port, once it is seen to be free. For 0, the system picks one."""
    with blaming(f"port: cannot use {port}", "name another, or 0 for any"), socket.create_server((HOST, port)) as probe:
        _, free_port = probe.getsockname()
    return free_port


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False
