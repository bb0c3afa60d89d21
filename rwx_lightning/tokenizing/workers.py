"""Map a function over a stream in this process and in workers, with the results and the errors of doing it alone.

A worker is a new interpreter that runs this module. A fork would be unsafe once CUDA or torch.distributed has started,
and `multiprocessing` would run the user's script again. Nothing waits for a worker to start, and whatever goes wrong
in one, this process does that job again itself. So an error is always raised here, and in its turn.
"""

import logging
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import IO, Any

_log = logging.getLogger(__name__)

_JOBS_PER_WORKER = 2  # One at work and one waiting, so that it need not wait for this process.
_JOBS_AHEAD_PER_PROCESS = 8  # How far the work may run ahead of the oldest unfinished job. This bounds the memory.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass
class _Job:
    """One call of the function."""

    argument: Any
    result: Any = None  # It stays None if the call fails.
    is_with_worker: bool = False


def map_in_order[A, R](function: Callable[[A], R], arguments: Iterable[A], workers: int) -> Generator[R]:
    """Like `map`. The function must have no effect but its result, which must not be None."""
    if not workers:
        yield from map(function, arguments)
        return

    def result_of(job: _Job) -> R:
        while job.is_with_worker:
            pool.receive(timeout=None)
        result: R | None = job.result
        return function(job.argument) if result is None else result

    most_jobs = _JOBS_AHEAD_PER_PROCESS * (workers + 1)
    jobs: deque[_Job] = deque()
    with closing(_Pool()) as pool:
        pool.start(function, workers)
        for job in map(_Job, arguments):
            jobs.append(job)
            pool.receive(timeout=0)
            if not pool.takes(job):
                with suppress(Exception):  # An earlier job may yet fail, and its error comes first.
                    job.result = function(job.argument)
            while jobs and (len(jobs) > most_jobs or not jobs[0].is_with_worker):
                yield result_of(jobs.popleft())
        yield from map(result_of, jobs)


class _Worker:
    """A worker's process, as its parent sees it. It says when it is ready, and then answers each job in order."""

    def __init__(self, pickled_function: IO[bytes]) -> None:
        self.is_ready = False
        self.jobs: deque[_Job] = deque()
        self.connection, its_end = Pipe()
        with its_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(its_end.fileno())],
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=pickled_function,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[its_end.fileno()],
            )

    def receive(self) -> None:
        result = self.connection.recv()
        if self.is_ready:
            job = self.jobs.popleft()
            job.result = result
            job.is_with_worker = False
        self.is_ready = True

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()
        for job in self.jobs:
            job.is_with_worker = False


class _Pool:
    """The workers that are still alive."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []

    def start(self, function: Callable[..., Any], count: int) -> None:
        try:
            with tempfile.TemporaryFile() as pickled_function:  # A pipe would make this process wait for each reader.
                pickle.dump(function, pickled_function)
                pickled_function.flush()
                for _ in range(count):
                    self._workers.append(_Worker(pickled_function))
        except Exception as error:  # An object that cannot be pickled may raise anything.
            _log.warning("Preparing the data is slower, as a worker could not start (%s).", type(error).__name__)

    def takes(self, job: _Job) -> bool:
        """Give the job to the worker that has the fewest, if one has room."""
        with_room = [worker for worker in self._workers if worker.is_ready and len(worker.jobs) < _JOBS_PER_WORKER]
        if not with_room:
            return False
        worker = min(with_room, key=lambda worker: len(worker.jobs))
        try:
            worker.connection.send(job.argument)
        except (OSError, RecursionError):  # The worker has ended, or the argument is nested too deeply to pickle.
            return False
        worker.jobs.append(job)
        job.is_with_worker = True
        return True

    def receive(self, timeout: float | None) -> None:
        """Take every answer that has come. With no `timeout`, wait for one."""
        while answering := wait([worker.connection for worker in self._workers], timeout):
            for worker in [worker for worker in self._workers if worker.connection in answering]:
                try:
                    worker.receive()
                except (EOFError, OSError):
                    _log.warning("Preparing the data is slower, as a worker has ended early.")
                    worker.end()
                    self._workers.remove(worker)
            timeout = 0

    def close(self) -> None:
        for worker in self._workers:
            worker.end()


def _serve(parent: Connection) -> None:
    """The main function of a worker."""
    arguments: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_read_until_parent_ends, args=(parent, arguments), daemon=True).start()
    # All workers share the file's position, so each maps it instead of reading it.
    function = pickle.loads(mmap.mmap(sys.stdin.fileno(), 0, access=mmap.ACCESS_READ))
    parent.send(None)
    while True:
        try:
            result = function(pickle.loads(arguments.get()))
        except Exception:
            result = None
        parent.send(result)


def _read_until_parent_ends(parent: Connection, arguments: SimpleQueue[bytes]) -> None:
    """However the parent ends, the system closes its end of the connection."""
    try:
        while True:
            arguments.put(parent.recv_bytes())
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
