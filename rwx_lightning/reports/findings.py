"""What a task found, and its three forms: `results.json`, `report.html` and the terminal."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rwx_lightning.console import show_table, tell
from rwx_lightning.files import new_file
from rwx_lightning.reports.charts import Chart, bar_chart
from rwx_lightning.reports.page import Table, write_page
from rwx_lightning.sessions.schema import Json


@dataclass
class Findings:
    title: str
    results: Json
    tables: list[Table]
    charts: list[Chart]
    notes: list[str] = field(default_factory=list)
    template: str = "evaluation"
    details: Any = ()  # For the template.

    def publish(self, output: Path) -> None:
        with new_file(output / "results.json", "output") as file:
            file.write(json.dumps(self.results | {"notes": self.notes}, indent=2, allow_nan=False).encode() + b"\n")
        shown = {name: getattr(self, name) for name in ("title", "tables", "charts", "notes", "details")}
        write_page(output / "report.html", self.template, **shown)
        for table in self.tables:
            show_table(table[0], table[1:])
        for note in self.notes:
            tell(note)
        tell(f"Report: {output / 'report.html'}")


def estimates_chart(title: str, estimates: dict[str, Json], scale: float = 100) -> Chart:
    known = {name: estimate for name, estimate in estimates.items() if estimate["value"] is not None}
    intervals = [[scale * end for end in one["interval"] or [one["value"]] * 2] for one in known.values()]
    return bar_chart(title, {name: scale * one["value"] for name, one in known.items()}, "{:.2f}", intervals)
