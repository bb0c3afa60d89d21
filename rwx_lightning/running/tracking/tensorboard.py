"""TensorBoard, through Lightning's logger."""

import shlex

from lightning.pytorch.loggers import TensorBoardLogger

from rwx_lightning.console import tell
from rwx_lightning.extras import needing_extra
from rwx_lightning.run_folder import Row, flatten
from rwx_lightning.running.tracking.tracker import LoggedSteps, Tracker

_FLUSH_SECONDS = 10


class TensorBoardTracker(Tracker):
    """One event file in the run folder."""

    _logger: TensorBoardLogger | None = None
    _logged: LoggedSteps

    def require_package(self) -> None:
        with needing_extra("tensorboard", "logger=tensorboard"):
            import tensorboard  # noqa: F401

    def start(self, history: list[Row]) -> None:
        # A killed run's file may end before its checkpoint or after it, so the history is written anew.
        for events in self.folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._logger = TensorBoardLogger(self.folder, name="", version="", flush_secs=_FLUSH_SECONDS)
        self._logger.log_hyperparams(flatten(self.config))
        self._logged = LoggedSteps({})
        for row in history:
            self.log(row)
        tell(f"To see the curves: {shlex.join(['tensorboard', '--logdir', str(self.folder)])}")

    def log(self, row: Row) -> None:
        assert self._logger, "call start() first"
        self._logger.log_metrics(self._logged.take_new(row), row["step"])

    def finish(self, failed: bool) -> None:
        if self._logger:
            self._logger.finalize("failed" if failed else "success")
