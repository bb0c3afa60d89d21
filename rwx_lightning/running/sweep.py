"""The jobs of a Hydra sweep: their names, their failures, and the comparison that ends it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from rwx_lightning.command import report
from rwx_lightning.console import show_table, tell
from rwx_lightning.distributed import launch
from rwx_lightning.errors import InputError, TerminatedError, first_line
from rwx_lightning.reports.charts import line_chart
from rwx_lightning.reports.page import write_page
from rwx_lightning.run_folder import Row, RunFolder, flatten
from rwx_lightning.running.curves import curve_sections
from rwx_lightning.running.panels import COMPARED, DPO_COMPARED


def name_job(logger: dict[str, Any], sweep: Path, overrides: list[str]) -> None:
    """Unless the user has named them, group the W&B runs by their sweep's folder and name each by what is swept."""
    common = OmegaConf.load(sweep / "multirun.yaml").hydra.overrides.task
    logger["name"] = logger.get("name") or ",".join(override for override in overrides if override not in common)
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
    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        sweep = Path(config.hydra.sweep.dir)
        jobs = [RunFolder(path) for path in sorted(sweep.iterdir(), key=lambda path: (len(path.name), path.name))]
        jobs = [job for job in jobs if job.path.is_dir() and (job.config.exists() or job.failure.exists())]
        if jobs and launch.is_first_rank():
            _compare(sweep, jobs)
        if any(job.failure.exists() for job in jobs):
            sys.exit(1)


def _compare(sweep: Path, jobs: list[RunFolder]) -> None:
    configs = [flatten(job.read_config()) if job.config.exists() else {} for job in jobs]
    keys = dict.fromkeys(key for config in configs for key in config if not key.startswith(("run_dir", "logger.")))
    swept = [key for key in keys if len({repr(config.get(key)) for config in configs if config}) > 1]
    names = [
        f"{job.path.name}: " + ", ".join(f"{key}={config[key]}" for key in swept if key in config)
        for job, config in zip(jobs, configs, strict=True)
    ]
    histories = {name: job.history() for name, job in zip(names, jobs, strict=True)}
    side = "val" if any("val/loss" in row for rows in histories.values() for row in rows) else "train"
    shown = DPO_COMPARED if any(config.get("loss.objective") == "dpo" for config in configs) else COMPARED
    results = [
        {} if job.failure.exists() else _last(histories[name], side) for name, job in zip(names, jobs, strict=True)
    ]

    table = [["Held-out sessions, after training" if side == "val" else "Last training step", *shown.values()]]
    for name, job, result in zip(names, jobs, results, strict=True):
        absent = "failed" if job.failure.exists() else "-"
        table.append([name, *(f"{result[key]:.3f}" if key in result else absent for key in shown)])
    show_table(table[0], table[1:])

    across = next((key for key in swept if all(type(c[key]) in (int, float) for c in configs if key in c)), None)
    charts = []
    for key, label in shown.items() if across else ():
        lines: dict[str, list[tuple[float, float]]] = {}
        for config, result in zip(configs, results, strict=True):
            if key in result and across in config:
                others = ", ".join(f"{other}={config.get(other)}" for other in swept if other != across)
                lines.setdefault(others, []).append((config[across], result[key]))
        charts += (
            [line_chart(label, {name: sorted(line) for name, line in lines.items()}, str(across))] if lines else []
        )
    sections = {"Comparison": charts} | curve_sections(histories)
    write_page(sweep / "sweep.html", "curves", title=f"Sweep {sweep.name}", comparison=table, sections=sections)
    tell(f"Plots: {sweep / 'sweep.html'}")


def _last(rows: list[Row], side: str) -> dict[str, float]:
    return {key: row[f"{side}/{key}"] for row in rows for key in COMPARED | DPO_COMPARED if f"{side}/{key}" in row}
