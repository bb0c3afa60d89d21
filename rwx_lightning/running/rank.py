"""Where each rank's process begins."""

from typing import Any

from rwx_lightning.settings.training import TrainSettings


def train_rank(settings: TrainSettings, config: dict[str, Any], overrides: list[str]) -> None:
    """Imports torch only when it runs, which is after the rank's environment is set."""
    from rwx_lightning.running.training import Run

    Run(settings, config, overrides).train()
