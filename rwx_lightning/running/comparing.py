"""Compare the jobs of a sweep: a table in the terminal, and a page with their curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from rwx_lightning.console import show_table, tell
from rwx_lightning.objectives import OBJECTIVES
from rwx_lightning.objectives.interface import Panel
from rwx_lightning.reports.charts import Chart, line_chart
from rwx_lightning.reports.page import write_page
from rwx_lightning.run_folder import RunFolder, flatten
from rwx_lightning.running.curves import Line, curve_sections, figures_of

_HEADINGS = {"val": "Held-out sessions, after training", "train": "Last training step"}


class _Job:
    """What a job of a sweep left in its folder. One that failed early has no settings."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.has_failed = folder.failure.exists()
        self.history = folder.history()
        self.config = {}
        if folder.config.exists():
            self.config = flatten(folder.read_config())

    def name(self, swept: list[str]) -> str:
        return f"{self.folder.path.name}: {self.settings(swept)}"

    def settings(self, keys: list[str]) -> str:
        if not self.config:
            return ""
        return ", ".join(f"{key}={self.config.get(key)}" for key in keys)

    def result(self, metric: str) -> float | None:
        """Its last value."""
        values = [row[metric] for row in self.history if metric in row]
        if self.has_failed or not values:
            return None
        return float(values[-1])

    def cell(self, metric: str) -> str:
        result = self.result(metric)
        if result is not None:
            return f"{result:.3f}"
        return "failed" if self.has_failed else "-"


def compare(sweep: Path, folders: list[RunFolder]) -> None:
    jobs = [_Job(folder) for folder in folders]
    swept = _swept_keys(jobs)
    has_held_out = any("val/loss" in row for job in jobs for row in job.history)
    section = "val" if has_held_out else "train"
    labels: dict[str, str] = {}  # By metric.
    panels: dict[str, Sequence[Panel]] = {}
    declared = [figures_of(job.folder) for job in jobs if job.config]
    for figures in declared or [OBJECTIVES["opsd"].figures]:  # If every job failed early, the table still says so.
        labels |= {f"{section}/{name}": label for name, label in figures.compared.items()}
        panels |= figures.sections

    headings = [_HEADINGS[section], *labels.values()]
    rows = [[job.name(swept), *map(job.cell, labels)] for job in jobs]
    show_table(headings, rows)

    charts = {"Comparison": _results_by_setting(jobs, swept, labels)}
    charts |= curve_sections(panels, {job.name(swept): job.history for job in jobs})
    page = sweep / "sweep.html"
    write_page(page, "curves", title=f"Sweep {sweep.name}", comparison=[headings, *rows], sections=charts)
    tell(f"Plots: {page}")


def _swept_keys(jobs: list[_Job]) -> list[str]:
    """The settings that differ between the jobs, other than their names and folders."""
    configs = [job.config for job in jobs if job.config]
    keys = dict.fromkeys(key for config in configs for key in config)
    differing = [key for key in keys if len({repr(config.get(key)) for config in configs}) > 1]
    return [key for key in differing if not key.startswith(("run_dir", "logger."))]


def _is_numeric(key: str, jobs: list[_Job]) -> bool:
    return all(type(job.config[key]) in (int, float) for job in jobs if key in job.config)


def _results_by_setting(jobs: list[_Job], swept: list[str], labels: Mapping[str, str]) -> list[Chart]:
    """Each metric against the first swept number, with a line for each combination of the other swept settings."""
    numeric = [key for key in swept if _is_numeric(key, jobs)]
    if not numeric:
        return []
    across = numeric[0]
    others = [key for key in swept if key != across]
    charts = []
    for metric, label in labels.items():
        lines: dict[str, Line] = defaultdict(list)
        for job in jobs:
            result = job.result(metric)
            if result is not None and across in job.config:
                lines[job.settings(others)].append((job.config[across], result))
        if lines:
            charts.append(line_chart(label, {name: sorted(line) for name, line in lines.items()}, across))
    return charts
