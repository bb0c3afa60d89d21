"""Where each rank's process begins."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rwx_lightning.settings.training import TrainSettings


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Torch and Lightning are a great many objects that live for ever. Searching them takes a fifth of start-up."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Or Triton's bindings report the frozen objects as leaks, after every run.


def train_rank(settings: TrainSettings, config: dict[str, Any], overrides: list[str]) -> None:
    """Imports torch only when it runs, which is after the rank's environment is set."""
    with _without_garbage_collection():
        from rwx_lightning.running.training import Run

    Run(settings, config, overrides).train()
