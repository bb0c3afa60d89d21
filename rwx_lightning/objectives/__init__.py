"""What a run learns. To add an objective:

1. Make a package like `dpo`. Its `module` subclasses `learning.module.TreeModule`, and supplies the abstract methods
   of `learning.step`. `metrics` must include `loss`.
2. In its `declaration`, subclass `interface.Objective`. That tells the commands all they need, without importing torch.
3. List it in `OBJECTIVES`. tests/objectives/test_declarations.py then trains it, and checks what it declares.
4. Compare its gradients with a plain version of its formula, as tests/pairs.py does for DPO.

An objective that reads sessions is given the flagged turns too: `MicroBatch.kl_mask` marks their targets, which it
must not imitate.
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
