"""Choose the device onto which Transformers loads a sharded model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def loading_shards_onto(device: torch.device) -> Iterator[None]:
    """Within this block, `from_pretrained(distributed_config=...)` puts this rank's shards on `device`.

    That call ignores `device_map` and `device_mesh`. It takes the machine's accelerator, which is wrong for a run on
    CPU, at the index `LOCAL_RANK`, which Slurm does not set, so that every rank would get GPU 0.
    """
    get_accelerator = torch._C._get_accelerator
    local_rank = os.environ.get("LOCAL_RANK")
    torch._C._get_accelerator = lambda *args, **kwargs: torch.device(device.type)
    os.environ["LOCAL_RANK"] = str(device.index or 0)
    try:
        yield
    finally:
        torch._C._get_accelerator = get_accelerator
        if local_rank is None:
            del os.environ["LOCAL_RANK"]
        else:
            os.environ["LOCAL_RANK"] = local_rank
