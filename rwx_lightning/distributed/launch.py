"""Start a job's ranks on this node, unless torchrun or Slurm already has.

Lightning would start them by running the command line again, which under `-m` repeats the whole sweep.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from rwx_lightning.errors import EXPECTED, RankError
from rwx_lightning.settings.training import TrainerSettings

_GRACE_SECONDS = 10


def under_srun() -> bool:
    return "LOCAL_RANK" not in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def is_launched() -> bool:
    """Whether this process is one rank of several that something else started."""
    return "LOCAL_RANK" in os.environ or under_srun()


def is_first_rank() -> bool:
    return not is_launched() or os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def launched_shape() -> tuple[int, int] | None:
    """The nodes, and the ranks on each, that torchrun or srun started."""
    if under_srun():
        nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
        return nodes, int(os.environ["SLURM_STEP_NUM_TASKS"]) // nodes
    if "LOCAL_WORLD_SIZE" in os.environ:
        ranks = int(os.environ["LOCAL_WORLD_SIZE"])
        return int(os.environ["WORLD_SIZE"]) // ranks, ranks
    return None


def _local_ranks(trainer: TrainerSettings) -> int:
    if isinstance(trainer.devices, list):
        return len(trainer.devices)
    if isinstance(trainer.devices, int) and trainer.devices > 0:
        return trainer.devices
    import torch

    return 1 if trainer.accelerator == "cpu" else max(1, torch.cuda.device_count())


def on_every_rank(trainer: TrainerSettings, job: Callable[[], None]) -> None:
    """Run `job`, and raise the first failure of any rank as soon as the others are gone."""
    if is_launched() or (count := _local_ranks(trainer)) == 1:
        return job()
    node = int(os.environ.get("NODE_RANK", 0))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused.getsockname()[1])}
    shared = {name: os.environ.get(name, value) for name, value in meeting.items()}
    shared |= {"WORLD_SIZE": str(count * trainer.num_nodes), "LOCAL_WORLD_SIZE": str(count)}
    context, ranks = multiprocessing.get_context("spawn"), {}
    for rank in range(count):
        ours, theirs = context.Pipe(duplex=False)
        variables = shared | {"LOCAL_RANK": str(rank), "RANK": str(node * count + rank)}
        ranks[ours] = context.Process(target=_rank, args=(job, variables, theirs), name=f"Rank {variables['RANK']}")
        ranks[ours].start()
        theirs.close()

    def pass_on(*_: Any) -> None:
        for process in ranks.values():
            process.terminate()

    handler = signal.signal(signal.SIGTERM, pass_on)
    try:
        _watch(dict(ranks))
    finally:
        signal.signal(signal.SIGTERM, handler)
        for process in ranks.values():
            process.kill()
            process.join()
    return None


def _watch(running: dict[Any, Any]) -> None:
    first = next(iter(running))
    while running:
        pipe: Any = wait(list(running))[0]
        process = running.pop(pipe)
        try:
            error = pipe.recv()
        except EOFError:
            process.join()
        else:
            if first in running:  # It is likely closing its logs over the same error.
                wait([first], _GRACE_SECONDS)
            raise error
        if process.exitcode == -signal.SIGTERM:
            sys.exit(128 + signal.SIGTERM)
        if process.exitcode:
            raise RankError(f"{process.name} ended with exit code {process.exitcode}, so the others were stopped.")


def _rank(job: Callable[[], None], variables: dict[str, str], pipe: Connection) -> None:
    os.environ.update(variables)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        job()
    except EXPECTED as error:
        pipe.send(error)
        threading.Event().wait()  # Leaving first would make the other ranks fail too, with tracebacks.
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # An orderly exit would wait for the other ranks.


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
