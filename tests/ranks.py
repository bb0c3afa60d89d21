"""Call a function on several CPU ranks, each a real process, joined by gloo."""

import os
import pickle
import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch

from rwx_lightning.distributed.launch import rank_environments
from rwx_lightning.distributed.rank_processes import run_ranks


def on_ranks(count, function, *arguments, **options):
    """Returns what `function`, which must be at the top of a module, returned on each rank.

    A `Trainer` with `devices=count` joins these ranks. If one rank raises, its traceback is in the captured output.
    """
    with tempfile.TemporaryDirectory() as folder:
        call = partial(function, *arguments, **options)
        run_ranks(partial(_call_on_this_rank, call, folder), rank_environments(count))
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]


def _call_on_this_rank(call, folder):
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=400))
    Path(folder, os.environ["RANK"]).write_bytes(pickle.dumps(call()))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
