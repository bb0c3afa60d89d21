"""`server.py LISTENER STAND_IN` imports the slow libraries, and forks a program for each stand-in that connects.

It forks twice. The first child watches the second, which is the program, and reports its exit code to the stand-in.
The server ends when its standard input closes.
"""

import atexit
import fcntl
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from types import ModuleType

PRELOADED = (
    "lightning.pytorch",
    "peft.tuners.lora.bnb",
    "transformers.models.llama.modeling_llama",
    "torch.distributed.fsdp",
    "torch.distributed.checkpoint.state_dict",
    "hydra",
    "jsonschema",
    "matplotlib.backends.backend_svg",
    "pandas",
    "phonenumbers",
    "pyarrow.compute",
    "pydantic",
    "pytest",
    "wandb",
)
MOST_DESCRIPTORS = 200


def preload():
    """Returns the variables that the libraries set as they were imported."""
    before = dict(os.environ)
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    gc.freeze()  # Searching these objects would copy their pages into every program.
    gc.enable()
    return dict(os.environ.items() - before.items())


def serve(listener):
    """Returns only in a program's process, with its request and the files that came with it."""
    while True:
        ready, _, _ = select.select([listener, sys.stdin], [], [])
        if sys.stdin in ready:
            os._exit(0)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # The watchers that have ended.
                pass
        stand_in, _ = listener.accept()
        with stand_in:
            if os.fork() == 0:
                listener.close()
                return fork_program(stand_in)


def fork_program(stand_in):
    _, received, _, _ = socket.recv_fds(stand_in, 1, MOST_DESCRIPTORS)
    with stand_in.makefile() as lines:
        request = json.loads(lines.readline())
    pid = os.fork()
    if pid == 0:
        return request, received
    try:
        for descriptor in received:
            os.close(descriptor)
        threading.Thread(target=kill_with_stand_in, args=(pid, stand_in)).start()
        os.write(sys.stdout.fileno(), b"%d %d\n" % (request["pid"], pid))
        watch(pid, stand_in)
    finally:
        os._exit(0)


def kill_with_stand_in(pid, stand_in):
    """SIGKILL is the one signal that the stand-in cannot pass on. Its socket closes instead."""
    with suppress(ConnectionError):
        stand_in.recv(1)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def watch(pid, stand_in):
    with suppress(ConnectionError):
        stand_in.sendall(b"%d\n" % pid)
    _, status = os.waitpid(pid, 0)
    stand_in.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))


def take_files(received, numbers):
    """Give each file the number that it has in the stand-in. They move aside first, so that none replaces another."""
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(moved, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def take_surroundings(folder, variables):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:1] = [folder, *filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))]
    # New interpreters draw different numbers, so a test must still notice ranks that were never seeded alike.
    sys.modules["torch"].seed()
    sys.modules["numpy"].random.seed()


def run(flag, target, *arguments):
    sys.argv = [flag, *arguments]
    if flag == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.modules["__main__"] = ModuleType("__main__")
        exec(target, vars(sys.modules["__main__"]))


class QuickExit:
    """Ends a program once its threads and exit handlers are done. Taking torch apart would cost seconds more."""

    def __init__(self):
        self._code = 1
        atexit.register(self._leave)  # The first handler to be registered is the last to run.

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        if error is None:
            self._code = 0
        elif isinstance(error, SystemExit) and isinstance(error.code, int | None):
            self._code = error.code or 0

    def _leave(self):
        with suppress(OSError, ValueError):  # They may be closed.
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(self._code)


def main(listener_descriptor, stand_in_path):
    quick_exit = QuickExit()
    sys.executable = stand_in_path  # Before multiprocessing is imported, and reads it.
    set_by_libraries = preload()
    request, received = serve(socket.socket(fileno=int(listener_descriptor)))
    take_files(received, request["descriptors"])
    take_surroundings(request["folder"], set_by_libraries | request["variables"])
    with quick_exit:
        run(*request["arguments"])


if __name__ == "__main__":
    main(*sys.argv[1:])
