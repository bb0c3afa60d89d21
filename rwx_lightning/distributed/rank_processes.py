"""Run a job in one process for each rank, so that when one fails, all end and the failure is reported once.

Each rank has a pipe to this process. It sends an expected error down the pipe, and otherwise the pipe closes when the
rank ends. Waiting on the pipes therefore shows both.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, cast

from rwx_lightning.errors import EXPECTED, RankError

# How long the first rank may take to close its logs, after another rank has reported an error.
_GRACE_SECONDS = 10
# Shells report a process that a signal ended as 128 plus the signal's number.
_TERMINATED_EXIT_CODE = 128 + signal.SIGTERM


def run_ranks(job: Callable[[], None], environments: list[dict[str, str]]) -> None:
    """Run `job` once in each environment, and raise the first failure of any rank as soon as the others are gone."""
    ranks = dict(start_rank(job, environment) for environment in environments)

    def pass_on_sigterm(*_: Any) -> None:
        for process in ranks.values():
            process.terminate()

    previous_handler = signal.signal(signal.SIGTERM, pass_on_sigterm)
    try:
        _wait_for(ranks)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        for rank in ranks.values():
            rank.kill()
            rank.join()


def start_rank(job: Callable[[], None], environment: dict[str, str]) -> tuple[Connection, BaseProcess]:
    """Returns the rank's pipe and its process."""
    # A fork would be quicker, but it cannot use CUDA once any imported library has, and some do as they are imported.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_rank, args=(job, environment, sender), name=f"Rank {environment['RANK']}")
    process.start()
    sender.close()  # The rank now holds the only sending end, so the pipe closes when the rank ends.
    return receiver, process


def _wait_for(ranks: dict[Connection, BaseProcess]) -> None:
    """Return when every rank has ended well, or raise as soon as one has not."""
    open_pipes = list(ranks)
    first_pipe = open_pipes[0]
    while open_pipes:
        pipe = cast(Connection, wait(open_pipes)[0])
        open_pipes.remove(pipe)
        try:
            error = pipe.recv()
        except EOFError:
            error = None
        if error is not None:
            if first_pipe in open_pipes:  # The first rank has probably met the same error, and is closing its logs.
                wait([first_pipe], _GRACE_SECONDS)
            raise error
        _check_exit(ranks[pipe])


def _check_exit(process: BaseProcess) -> None:
    process.join()
    if process.exitcode == -signal.SIGTERM:
        sys.exit(_TERMINATED_EXIT_CODE)
    if process.exitcode:
        raise RankError(f"{process.name} ended with exit code {process.exitcode}, so the others were stopped.")


def _run_rank(job: Callable[[], None], environment: dict[str, str], errors: Connection) -> None:
    """The main function of a rank's process."""
    os.environ.update(environment)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        job()
    except EXPECTED as error:
        errors.send(error)
        # The rank waits to be killed. Leaving first would make the other ranks fail too, with tracebacks.
        threading.Event().wait()
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # An orderly exit would wait for the other ranks.


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
