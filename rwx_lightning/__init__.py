"""Teach an agent from its recorded sessions: imitate good turns, correct mistakes by self-distillation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rwx_lightning.errors import InputError, NonFiniteError

if TYPE_CHECKING:
    from rwx_lightning.batching.batch import Batch
    from rwx_lightning.batching.datamodule import SessionDataModule
    from rwx_lightning.distributed.ddp_strategy import ContextDDPStrategy
    from rwx_lightning.distributed.fsdp_strategy import FSDP2Strategy
    from rwx_lightning.objectives.dpo.module import DPOModule
    from rwx_lightning.objectives.opsd.module import OPSDModule

__all__ = [
    "Batch",
    "ContextDDPStrategy",
    "DPOModule",
    "FSDP2Strategy",
    "InputError",
    "NonFiniteError",
    "OPSDModule",
    "SessionDataModule",
]

# Imported on first use: torch takes seconds to load, and `--help` does not need it.
_HOMES = {
    "Batch": "batching.batch",
    "SessionDataModule": "batching.datamodule",
    "OPSDModule": "objectives.opsd.module",
    "DPOModule": "objectives.dpo.module",
    "ContextDDPStrategy": "distributed.ddp_strategy",
    "FSDP2Strategy": "distributed.fsdp_strategy",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
