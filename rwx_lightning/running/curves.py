"""The curves of one run, or of a sweep's jobs together, as an HTML page."""

from collections.abc import Mapping

from rwx_lightning.reports.charts import Chart, line_chart
from rwx_lightning.reports.page import write_page
from rwx_lightning.run_folder import Row, RunFolder
from rwx_lightning.running.panels import DPO_SECTIONS, SECTIONS


def curve_sections(runs: Mapping[str, list[Row]]) -> dict[str, list[Chart]]:
    """One run draws a panel's metrics together. Several draw a chart for each metric, with a line for each run."""
    sections: dict[str, list[Chart]] = {}
    is_dpo = any("train/pairs" in row for rows in runs.values() for row in rows)
    for section, panels in (DPO_SECTIONS if is_dpo else SECTIONS).items():
        charts: dict[str, dict[str, list[tuple[float, float]]]] = {}
        for title, metric, run in ((p.title, metric, run) for p in panels for metric in p.metrics for run in runs):
            if points := [(row["step"], row[metric]) for row in runs[run] if metric in row]:
                chart, line = (title, metric) if len(runs) == 1 else (metric, run)
                charts.setdefault(chart, {})[line] = points
        sections[section] = [line_chart(title, lines, "step") for title, lines in charts.items()]
    return sections


def write_curves(folder: RunFolder) -> None:
    sections = curve_sections({"": folder.history()})
    write_page(folder.curves, "curves", title=f"Run {folder.path.name}", comparison=None, sections=sections)
