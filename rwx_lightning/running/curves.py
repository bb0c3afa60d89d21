"""The curves of one run, or of a sweep's jobs together, as an HTML page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rwx_lightning.objectives import objective_named
from rwx_lightning.objectives.interface import Figures, Panel, Sections
from rwx_lightning.reports.charts import Chart, line_chart
from rwx_lightning.reports.page import write_page
from rwx_lightning.run_folder import Row, RunFolder

Line = list[tuple[float, float]]


def figures_of(folder: RunFolder) -> Figures:
    return objective_named(folder.read_config()["loss"]["objective"]).figures


def write_curves(folder: RunFolder) -> None:
    charts = curve_sections(figures_of(folder).sections, {"": folder.history()})
    write_page(folder.curves, "curves", title=f"Run {folder.path.name}", comparison=None, sections=charts)


def curve_sections(sections: Sections, runs: Mapping[str, list[Row]]) -> dict[str, list[Chart]]:
    return {heading: _charts(panels, runs) for heading, panels in sections.items()}


def _charts(panels: Sequence[Panel], runs: Mapping[str, list[Row]]) -> list[Chart]:
    """One run draws a panel's metrics together. Several draw a chart for each metric, with a line for each run."""
    lines_by_title: dict[str, dict[str, Line]] = defaultdict(dict)
    for panel in panels:
        for metric in panel.metrics:
            for run, rows in runs.items():
                points = [(row["step"], row[metric]) for row in rows if metric in row]
                if not points:
                    continue
                if len(runs) == 1:
                    lines_by_title[panel.title][metric] = points
                else:
                    lines_by_title[metric][run] = points
    return [line_chart(title, lines, "step") for title, lines in lines_by_title.items()]
