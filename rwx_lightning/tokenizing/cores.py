"""How many cores and how much memory this process may use, within the limits of its job or container."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_GROUP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Python's count follows the CPU affinity and `PYTHON_CPU_COUNT`, but not a container's quota."""
    cores = getattr(os, "process_cpu_count", os.cpu_count)() or 1  # Python 3.12 has only the second.
    quotas = [math.ceil(quota / period) for quota, period in _limits("cpu.max")]
    return min([cores, *quotas])


def usable_memory() -> int:
    """In bytes."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for (limit,) in _limits("memory.max"))])


def _limits(file: str) -> Iterator[list[int]]:
    """The numbers in that file, for this process's control group and each above it that sets a limit."""
    try:
        _, _, own_group = _OWN_GROUP.read_text().partition("0::/")
    except OSError:
        return
    group = Path(own_group.strip())
    for folder in (group, *group.parents):
        with suppress(OSError, ValueError):  # With no limit the file is missing, or says `max`.
            yield [int(word) for word in (_GROUPS / folder / file).read_text().split()]
