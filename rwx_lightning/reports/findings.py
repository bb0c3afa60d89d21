"""What a task found, and its three forms: `results.json`, `report.html` and the terminal."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rwx_lightning.console import show_table, tell
from rwx_lightning.files import new_file
from rwx_lightning.reports.charts import Chart
from rwx_lightning.reports.page import Table, write_page
from rwx_lightning.reports.verdicts import Conclusion
from rwx_lightning.sessions.schema import Json

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"


def show_summary(conclusion: Conclusion, tables: list[Table], notes: list[str]) -> None:
    """A report in the terminal."""
    tell(conclusion.answer)
    tell(f"Next: {conclusion.next_step}")
    for headings, *rows in tables:
        show_table(headings, rows)
    for note in notes:
        tell(note)


@dataclass
class Findings:
    """The outcome of one measuring task, ready to be published."""

    title: str
    conclusion: Conclusion
    results: Json  # The content of results.json, apart from the conclusion and the notes.
    tables: list[Table]
    charts: list[Chart]
    notes: list[str] = field(default_factory=list)
    template: str = "evaluation"
    details: Sequence[Any] = ()  # The turns that `template` lists below the tables.

    def write(self, output: Path) -> None:
        output.mkdir(parents=True, exist_ok=True)
        words = {"answer": self.conclusion.answer, "next_step": self.conclusion.next_step}
        results = json.dumps(words | self.results | {"notes": self.notes}, indent=2, allow_nan=False)
        with new_file(output / RESULTS_FILE, "output") as file:
            file.write(results.encode() + b"\n")
        write_page(
            output / REPORT_FILE,
            self.template,
            title=self.title,
            tables=self.tables,
            charts=self.charts,
            notes=self.notes,
            details=self.details,
            conclusion=self.conclusion,
        )

    def publish(self, output: Path) -> None:
        self.write(output)
        show_summary(self.conclusion, self.tables, self.notes)
        tell(f"Report: {output / REPORT_FILE}")
