"""What a run learns. To add an objective, make a package like `dpo` and list it in `OBJECTIVES`.

Its `declaration` tells the commands all that they need to know of it, without importing torch.
Its `module` subclasses `learning.module.TreeModule`, and computes the loss.
"""

from rwx_lightning.errors import InputError
from rwx_lightning.objectives.dpo.declaration import DPO
from rwx_lightning.objectives.interface import Objective
from rwx_lightning.objectives.opsd.declaration import OPSD

OBJECTIVES: dict[str, Objective] = {"opsd": OPSD(), "dpo": DPO()}


def objective_named(name: str, key: str = "loss.objective") -> Objective:
    if name not in OBJECTIVES:
        raise InputError(f"{key}: Input should be {' or '.join(map(repr, OBJECTIVES))}.")
    return OBJECTIVES[name]
