"""Start a job's ranks on this node, unless torchrun or Slurm already has.

Lightning would start them by running the command line again, which under `-m` repeats the whole sweep.
"""

import os
import socket
from collections.abc import Callable
from typing import NamedTuple

from rwx_lightning.distributed.rank_processes import run_ranks
from rwx_lightning.settings.training import TrainerSettings


class LaunchedShape(NamedTuple):
    """How many processes torchrun or srun started."""

    nodes: int
    ranks_per_node: int


def under_srun() -> bool:
    """Whether srun started the ranks itself. If it started torchrun, that has set `LOCAL_RANK`."""
    return "LOCAL_RANK" not in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def is_launched() -> bool:
    """Whether this process is one rank of several that something else started."""
    return "LOCAL_RANK" in os.environ or under_srun()


def is_first_rank() -> bool:
    if not is_launched():
        return True
    slurm_rank = os.environ.get("SLURM_PROCID", "0")
    return os.environ.get("RANK", slurm_rank) == "0"


def launched_shape() -> LaunchedShape | None:
    if under_srun():
        nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
        ranks = int(os.environ["SLURM_STEP_NUM_TASKS"])
        return LaunchedShape(nodes, ranks // nodes)
    if "LOCAL_WORLD_SIZE" in os.environ:
        ranks = int(os.environ["WORLD_SIZE"])
        ranks_per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return LaunchedShape(ranks // ranks_per_node, ranks_per_node)
    return None


def on_every_rank(trainer: TrainerSettings, job: Callable[[], None]) -> None:
    """Run `job` in this process if that is a rank, or the only one needed. If not, start a process for each rank."""
    if is_launched() or _ranks_per_node(trainer) == 1:
        job()
    else:
        run_ranks(job, rank_environments(_ranks_per_node(trainer), trainer.num_nodes))


def _ranks_per_node(trainer: TrainerSettings) -> int:
    if isinstance(trainer.devices, list):
        return len(trainer.devices)
    if isinstance(trainer.devices, int) and trainer.devices > 0:
        return trainer.devices
    if trainer.accelerator == "cpu":
        return 1
    import torch  # It is slow to import, and only needed to count the GPUs.

    return max(1, torch.cuda.device_count())


def rank_environments(ranks_per_node: int, nodes: int = 1) -> list[dict[str, str]]:
    """For each rank of this node, the variables that torchrun would give it."""
    first_rank = int(os.environ.get("NODE_RANK", 0)) * ranks_per_node
    shared = {
        "MASTER_ADDR": os.environ.get("MASTER_ADDR", "127.0.0.1"),
        "MASTER_PORT": os.environ.get("MASTER_PORT", str(_free_port())),
        "WORLD_SIZE": str(ranks_per_node * nodes),
        "LOCAL_WORLD_SIZE": str(ranks_per_node),
    }
    return [
        shared | {"LOCAL_RANK": str(local_rank), "RANK": str(first_rank + local_rank)}
        for local_rank in range(ranks_per_node)
    ]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
    return int(port)
