"""Train an agent on its recorded sessions: `python -m rwx_lightning.train +experiment=opsd`."""

import os
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from rwx_lightning.command import command, report
from rwx_lightning.distributed import launch
from rwx_lightning.objectives import objective_named
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running import sweep
from rwx_lightning.running.rank import train_rank
from rwx_lightning.running.resuming import keep_earlier_defaults
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.training import TrainSettings
from rwx_lightning.tokenizing.sources import require_files


@command("train")
def main(config: dict[str, Any]) -> None:
    hydra = HydraConfig.get()
    overrides = list(hydra.overrides.task)
    is_sweep = hydra.mode == RunMode.MULTIRUN
    config["run_dir"] = hydra.runtime.output_dir  # Made from `run_dir`, with a subfolder for each job of a sweep.
    if is_sweep:
        sweep.name_job(config["logger"], Path(hydra.sweep.dir), overrides)
    folder = RunFolder(Path(config["run_dir"]))
    keep_earlier_defaults(folder, config, overrides)
    settings = validated(TrainSettings, **config)
    # These two are refused now, before torch is imported and the ranks are started.
    objective_named(settings.loss.objective)
    require_files(settings.data)
    try:
        with sweep.surviving(folder) if is_sweep else nullcontext():
            launch.on_every_rank(settings.trainer, partial(train_rank, settings, config, overrides))
    except Exception as error:
        if not launch.is_launched():
            raise
        code = report(error)
        sys.stdout.flush()
        os._exit(code)  # Hydra would go on to the next job, and an orderly exit would wait for the other ranks.


if __name__ == "__main__":
    main()
