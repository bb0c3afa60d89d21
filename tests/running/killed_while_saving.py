"""`train`, killed when it has written half of the checkpoint of step 4."""

import os
import runpy
import signal
from functools import partial
from pathlib import Path

import torch


def save_half(save, checkpoint, path):
    save(checkpoint, path)
    if checkpoint["global_step"] == 4:
        os.truncate(path, Path(path).stat().st_size // 2)
        signal.raise_signal(signal.SIGKILL)


if __name__ == "__main__":
    torch.save = partial(save_half, torch.save)
    runpy.run_module("rwx_lightning.train", run_name="__main__")
