"""Train an agent on its recorded sessions: `python -m rwx_lightning.train +experiment=opsd`."""

from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from rwx_lightning.errors import InputError
from rwx_lightning.running.command import command
from rwx_lightning.sessions.reader import open_sessions
from rwx_lightning.settings import TrainSettings, validated


@command("train")
def main(config: dict[str, Any]) -> None:
    hydra = HydraConfig.get()
    config["run_dir"] = hydra.runtime.output_dir  # Made from `run_dir`, with a subfolder for each job of a sweep.
    settings = validated(TrainSettings, **config)
    open_sessions(settings.data.path).close()
    if hydra.mode == RunMode.MULTIRUN and getattr(settings.trainer, "devices", 1) != 1:
        raise InputError("trainer.devices: a sweep runs on one device; start each multi-device job by its own command.")

    from rwx_lightning.running.training import train  # Late, so that the checks above answer without loading torch.

    train(settings, config, list(hydra.overrides.task))


if __name__ == "__main__":
    main()
