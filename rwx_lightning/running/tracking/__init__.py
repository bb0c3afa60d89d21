"""Send a run's settings and metrics to the service that `logger` names. No session text is ever sent."""

from pathlib import Path
from typing import Any

from rwx_lightning.running.tracking.mlflow import MlflowTracker
from rwx_lightning.running.tracking.tensorboard import TensorBoardTracker
from rwx_lightning.running.tracking.tracker import Tracker
from rwx_lightning.running.tracking.wandb import WandbTracker
from rwx_lightning.settings.training import LoggerSettings

_TRACKERS = {"wandb": WandbTracker, "tensorboard": TensorBoardTracker, "mlflow": MlflowTracker, "none": Tracker}


def build_tracker(settings: LoggerSettings, run_dir: Path, config: dict[str, Any]) -> Tracker:
    """Refuses a logger whose package is missing."""
    return _TRACKERS[settings.kind](settings, run_dir, config)
