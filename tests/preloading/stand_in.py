"""`stand_in.py SOCKET ARGUMENTS` behaves as `python ARGUMENTS`, but has the server at SOCKET run the program."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# Torchrun and multiprocessing add these. They are about buffers and cached bytecode, which no test looks at.
IGNORED_FLAGS = ("-u", "-B")


def open_descriptors():
    listed = list(Path("/dev/fd").iterdir())  # One of them was opened to make this list, and is closed again.
    return [int(path.name) for path in listed if path.exists()]


def run_in_server(address, arguments):
    """Returns the program's exit code, which is negative if a signal ended it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)  # Until there is a process to pass them to.
    descriptors = open_descriptors()
    request = {"pid": os.getpid(), "arguments": arguments, "descriptors": descriptors}
    request |= {"folder": str(Path.cwd()), "variables": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], descriptors)
        server.sendall(json.dumps(request).encode() + b"\n")
        answers = server.makefile()
        pid = int(answers.readline())
        for number in PASSED_ON:
            signal.signal(number, lambda number, _: pass_on(number, pid))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        return int(answers.readline())


def pass_on(number, pid):
    with suppress(ProcessLookupError):  # It has just ended, and its exit code is on the way.
        os.kill(pid, number)


def end_with(code):
    if code >= 0:
        sys.exit(code)
    if -code != signal.SIGKILL:
        signal.signal(-code, signal.SIG_DFL)
    signal.raise_signal(-code)


def main(address, *arguments):
    program = list(arguments)
    while program and program[0] in IGNORED_FLAGS:
        del program[0]
    if program[:1] not in (["-m"], ["-c"]):  # Other flags need an interpreter of their own.
        os.execv(sys.executable, [sys.executable, *arguments])
    end_with(run_in_server(address, program))


if __name__ == "__main__":
    main(*sys.argv[1:])
