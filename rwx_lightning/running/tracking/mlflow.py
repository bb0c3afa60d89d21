"""MLflow, through Lightning's logger."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.loggers import MLFlowLogger

from rwx_lightning.console import tell
from rwx_lightning.errors import blaming, first_line
from rwx_lightning.extras import needing_extra
from rwx_lightning.files import write_whole
from rwx_lightning.run_folder import Row, flatten
from rwx_lightning.running.tracking.tracker import LoggedSteps, Tracker

# Unless the user has set these. MLflow reports its use to its makers, and waits four minutes for a server that is down.
_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "4"}
_NOT_IN_A_PARAMETER_NAME = re.compile(r"[^\w. -]")


class MlflowTracker(Tracker):
    """One MLflow run for a run folder."""

    _logger: MLFlowLogger | None = None  # It is None again once the server has failed.
    _logged: LoggedSteps

    def require_package(self) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        with needing_extra("mlflow", "logger=mlflow"):
            import mlflow  # noqa: F401

    def start(self, history: list[Row]) -> None:
        import mlflow

        logging.getLogger(MLFlowLogger.__module__).setLevel(logging.ERROR)  # It warns that it makes the experiment.
        address = self.settings.tracking_uri or mlflow.get_tracking_uri()
        with blaming("logger.tracking_uri: MLflow did not start", "name a server that is up, or sqlite:///FILE"):
            client = mlflow.MlflowClient(address)
            run = self._earlier_run(client) if history else None
            if run:
                self._logger = MLFlowLogger(tracking_uri=address, run_id=run.info.run_id)
                self._logged = LoggedSteps(_latest_steps(client, run))
                client.update_run(run.info.run_id, status="RUNNING")
            else:
                self._logger = self._new_run(address)
                self._logged = LoggedSteps({})
        tell(f"MLflow run: {self._logger.run_id}")
        for row in history:
            self.log(row)

    def _earlier_run(self, client: Any) -> Any:
        """None if the run has been deleted, is on another server, or began with another logger."""
        from mlflow.exceptions import MlflowException

        id_file = self.folder / "run_id"
        if not id_file.exists():
            return None
        try:
            run = client.get_run(id_file.read_text())
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def _new_run(self, address: str) -> MLFlowLogger:
        """MLflow lets no parameter change, so they stay as the run began."""
        settings = self.settings
        tags = {"group": settings.group} if settings.group else {}
        logger = MLFlowLogger(settings.experiment, settings.name, tracking_uri=address, tags=tags)
        parameters = flatten(self.config)
        parameters.pop("logger.tracking_uri", None)  # It may hold a password.
        logger.log_hyperparams({_NOT_IN_A_PARAMETER_NAME.sub("_", key): value for key, value in parameters.items()})
        write_whole(self.folder / "run_id", str(logger.run_id))
        return logger

    def log(self, row: Row) -> None:
        if self._logger and (metrics := self._logged.take_new(row)):
            with self._surviving_failure():
                self._logger.log_metrics(metrics, row["step"])

    def finish(self, failed: bool) -> None:
        if self._logger:
            with self._surviving_failure():
                self._logger.finalize("failed" if failed else "success")

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        """Nothing is sent after a failure. That leaves no gap, so a resumed run can send the rest."""
        from mlflow.exceptions import MlflowException

        try:
            yield
        except MlflowException as error:
            self._logger = None
            tell(f"WARNING: MLflow is sent no more until the run is resumed ({first_line(error)}).")


def _latest_steps(client: Any, run: Any) -> dict[str, int]:
    histories = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
    return {name: max(metric.step for metric in history) for name, history in histories.items()}
