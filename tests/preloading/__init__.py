"""Start Python programs in milliseconds, by forking them from a server that has imported torch and its like.

`stand_in.py` takes the place of `python`. It hands its arguments, folder, variables and open files to `server.py`,
passes signals on, and ends as the program ends. A program's `sys.executable` is the stand-in too, so the ranks that it
starts are as quick. None of our own code is preloaded: each program imports it from its own `PYTHONPATH`.
"""

import multiprocessing
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from multiprocessing import resource_tracker
from pathlib import Path

HERE = Path(__file__).parent


class PreloadedPython:
    @contextmanager
    def available(self):
        """The server starts when it is first needed, but with the variables of this moment."""
        self._environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        with tempfile.TemporaryDirectory() as folder, ExitStack() as self._held:
            self._address = str(Path(folder, "socket"))
            self._executable = Path(folder, "python")
            yield

    @cached_property
    def _server(self):
        stand_in = shlex.join([sys.executable, "-I", "-S", str(HERE / "stand_in.py"), self._address])
        self._executable.write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
        self._executable.chmod(0o700)
        with socket.create_server(self._address, family=socket.AF_UNIX) as listener:
            command = [sys.executable, HERE / "server.py", str(listener.fileno()), self._executable]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            server = subprocess.Popen(command, env=self._environment, pass_fds=[listener.fileno()], cwd=HERE, **pipes)
        return self._held.enter_context(server)

    @contextmanager
    def spawning(self):
        """Within this, multiprocessing starts the stand-in in place of Python."""
        assert self._server.poll() is None
        resource_tracker.ensure_running()  # It lasts longer than the server.
        multiprocessing.set_executable(self._executable)
        try:
            yield
        finally:
            multiprocessing.set_executable(sys.executable)

    def start(self, arguments, **options):
        """Like `subprocess.Popen([sys.executable, *arguments], **options)`."""
        announcements = self._server.stdout
        stand_in = subprocess.Popen([self._executable, *arguments], **options)
        for line in announcements:
            stand_in_pid, pid = map(int, line.split())
            if stand_in_pid == stand_in.pid:
                return ForkedProcess(stand_in, pid)
        raise RuntimeError("The preloading server has ended. Its error is in the captured output.")


class ForkedProcess:
    """The stand-in's `Popen`, but with the id of the process in which the program runs."""

    def __init__(self, stand_in, pid):
        self._stand_in = stand_in
        self.pid = pid

    def __getattr__(self, name):
        return getattr(self._stand_in, name)
