"""Give each session an environment in a process of its own, so that a tool which hangs or crashes ends only that."""

import inspect
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Concatenate

from rwx_lightning.environments.hosting import GRACE_SECONDS, Host, serve
from rwx_lightning.environments.outcomes import EnvironmentFaultError
from rwx_lightning.environments.user_class import load_factory, tool_schemas
from rwx_lightning.errors import InputError
from rwx_lightning.extras import needing_extra
from rwx_lightning.settings.evaluation import EnvironmentSettings

_MIN_SECONDS_TO_OPEN = 120  # However short `timeout` is, since opening may import libraries.


class Remote:
    """The near end of the connection to one `Host`."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self.timeout = timeout
        self.is_busy = False
        self._connection = connection

    def ask[**P, T](self, method: Callable[Concatenate[Host, P], T], *arguments: P.args, **_: P.kwargs) -> T:
        """Call a method of the host. Raises `EnvironmentFaultError` if that hangs, crashes or raises."""
        self.is_busy = True
        try:
            self._connection.send((method.__name__, arguments))
            if not self._connection.poll(self.timeout):
                raise EnvironmentFaultError(f"it gave no answer in {self.timeout:g} seconds")
            answer: Any = self._connection.recv()
        except (EOFError, ConnectionError):
            raise EnvironmentFaultError("its process crashed") from None
        self.is_busy = False
        if isinstance(answer, EnvironmentFaultError):
            raise answer
        return answer


class Environments:
    """Makes the environments that the settings name. One is tried at once, so that a mistake in it is found early."""

    def __init__(self, settings: EnvironmentSettings, timeout: float) -> None:
        self._settings = EnvironmentSettings(env=settings.env, mcp=settings.mcp)
        self._timeout = timeout
        self._context = multiprocessing.get_context("forkserver")
        # Processes are forked from a server that has imported these, so that each starts in milliseconds.
        preloaded = ["__main__", *_imports_of_main(), Host.__module__]
        factory = load_factory(settings.env) if settings.env else None
        preloaded.append(getattr(factory, "__module__", Host.__module__))
        if settings.mcp:
            with needing_extra("mcp", "mcp"):
                from rwx_lightning.environments import mcp_tools
            preloaded.append(mcp_tools.__name__)
        self._context.set_forkserver_preload(preloaded)
        try:
            with self.opened(seed=0) as remote:
                if isinstance(factory, type):  # This process has most likely loaded Transformers already.
                    self.method_schemas = tool_schemas(factory)
                else:
                    remote.timeout = max(timeout, _MIN_SECONDS_TO_OPEN)
                    self.method_schemas = remote.ask(Host.method_schemas)
        except EnvironmentFaultError as error:
            keys = " and ".join(self._settings.model_dump(exclude_none=True))
            raise InputError(f"{keys}: the environment cannot be used: {str(error).rstrip('.')}.") from None

    @contextmanager
    def opened(self, seed: int) -> Iterator[Remote]:
        near, far = self._context.Pipe()
        process = self._context.Process(target=serve, args=(far,))
        process.start()
        far.close()
        remote = Remote(near, max(self._timeout, _MIN_SECONDS_TO_OPEN))
        try:
            remote.ask(Host.open, self._settings, seed)
            remote.timeout = self._timeout
            yield remote
        finally:
            near.close()
            _stop(process, is_stuck=remote.is_busy)


def _imports_of_main() -> list[str]:
    """Each new process runs the program's main module again, which is quick only if its imports are done."""
    modules = map(inspect.getmodule, vars(sys.modules["__main__"]).values())
    return sorted({module.__name__ for module in modules if module})


def _stop(process: BaseProcess, is_stuck: bool) -> None:
    """Let the process clean up, and then kill it and all that it started."""
    assert process.pid
    if is_stuck:
        process.terminate()
    process.join(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()  # It may not have had its own group yet.
    process.join()
