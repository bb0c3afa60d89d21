"""The jobs of a Hydra sweep: their names, their failures, and the comparison that ends it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from rwx_lightning.command import report
from rwx_lightning.distributed import launch
from rwx_lightning.errors import InputError, TerminatedError, first_line
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.running.comparing import compare


def name_job(logger: dict[str, Any], sweep: Path, overrides: list[str]) -> None:
    """Unless the user has named them, group the logged runs by their sweep's folder and name each by what is swept."""
    common = OmegaConf.load(sweep / "multirun.yaml").hydra.overrides.task
    swept = [override for override in overrides if override not in common]
    logger["name"] = logger.get("name") or ",".join(swept)
    logger["group"] = logger.get("group") or "-".join(sweep.absolute().parts[-2:])


@contextmanager
def surviving(folder: RunFolder) -> Iterator[None]:
    """A job that diverges or crashes is noted, and the sweep goes on. A user's mistake would recur, and ends it."""
    try:
        yield
    except Exception as error:
        # Ranks that something else started would fall out of step.
        if isinstance(error, InputError | TerminatedError) or launch.is_launched():
            raise
        report(error)
        folder.failure.write_text(first_line(error), encoding="utf-8")
    else:
        folder.failure.unlink(missing_ok=True)


class Comparison(Callback):
    """Hydra calls this when the last job has ended."""

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        sweep = Path(config.hydra.sweep.dir)
        in_order = sorted(sweep.iterdir(), key=lambda path: (len(path.name), path.name))  # 2 before 10.
        folders = [RunFolder(path) for path in in_order if path.is_dir()]
        jobs = [folder for folder in folders if folder.config.exists() or folder.failure.exists()]
        if jobs and launch.is_first_rank():
            compare(sweep, jobs)
        if any(job.failure.exists() for job in jobs):
            sys.exit(1)
