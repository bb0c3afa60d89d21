"""A process group with no other processes in it."""

from contextlib import contextmanager

from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore


@contextmanager
def first_of_two_ranks():
    """Make this process rank 0 of a group of two, in which nothing is ever sent."""
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        yield
    finally:
        distributed.destroy_process_group()
