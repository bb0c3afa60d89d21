"""Wall-clock time that waits for the GPU."""

import time

import torch


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
