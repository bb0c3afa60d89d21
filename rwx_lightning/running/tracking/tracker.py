"""What the trackers share."""

from pathlib import Path
from typing import Any

from rwx_lightning.run_folder import Row
from rwx_lightning.settings.training import LoggerSettings


class Tracker:
    """The tracker of `logger=none`, and the base of the others. Only the first rank starts one and logs to it."""

    def __init__(self, settings: LoggerSettings, run_dir: Path, config: dict[str, Any]) -> None:
        self.settings = settings
        self.folder = run_dir / settings.kind
        self.config = config
        self.require_package()

    def require_package(self) -> None:
        """Name the extra to install, before any work is done."""

    def start(self, history: list[Row]) -> None:
        """`history` is the rows that the run resumes after. The service is sent those that it lacks."""

    def log(self, row: Row) -> None:
        """A step comes twice if a validation follows it: first with its training metrics, then with the others."""

    def finish(self, failed: bool) -> None:
        """This is called on every rank, whether or not the tracker was started."""


class LoggedSteps:
    """The latest step of each metric that a service has, so that it is sent none twice."""

    def __init__(self, latest: dict[str, int]) -> None:
        self._latest = latest

    def take_new(self, row: Row) -> dict[str, float]:
        """The row's metrics that the service lacks. They count as logged from now on."""
        step: int = row["step"]
        metrics = {name: value for name, value in row.items() if name != "step" and step > self._latest.get(name, -1)}
        self._latest |= dict.fromkeys(metrics, step)
        return metrics
