"""Run Potato as a program of its own, on this machine's loopback address alone."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rwx_lightning.console import tell
from rwx_lightning.corrections.potato.config import CONFIG, HOST
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.extras import needing_extra

_POLL_SECONDS = 0.2


def serve(folder: Path, port: int) -> None:
    """Serve a project until the command is interrupted. Potato saves each edit as it is made."""
    with needing_extra("review", "Serving a project"):
        if find_spec("potato") is None:  # Potato is only looked for here, and never imported.
            raise ModuleNotFoundError(name="potato-annotation")
    port = _free_port(port)
    command = [sys.executable, "-P", "-m", "potato", "start", CONFIG, "--host", HOST, "-p", str(port)]
    log = folder / "potato.log"

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It then stops Potato too, as Ctrl-C does.
    with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as potato:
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


def _free_port(port: int) -> int:
    """The port, once it is seen to be free. For 0, the system picks one."""
    with blaming(f"port: cannot use {port}", "name another, or 0 for any"), socket.create_server((HOST, port)) as probe:
        _, free_port = probe.getsockname()
    return free_port


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False
