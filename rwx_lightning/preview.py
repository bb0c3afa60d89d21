"""Show what a sessions file would train: `python -m rwx_lightning.preview data.path=FILE model.name=MODEL`."""

from typing import Any

from hydra.core.hydra_config import HydraConfig

from rwx_lightning.command import command
from rwx_lightning.command_line import CommandLine
from rwx_lightning.errors import InputError
from rwx_lightning.objectives import objective_named
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.previewing import PreviewSettings
from rwx_lightning.settings.training import TrainSettings
from rwx_lightning.tokenizing.sources import require_files


@command("preview")
def main(config: dict[str, Any]) -> None:
    settings = validated(PreviewSettings, **config)
    require_files(settings.data)
    objective_named(settings.loss.objective)
    if settings.html and settings.html.suffix.lower() not in (".html", ".htm"):
        raise InputError("html: name a file that ends in .html, or null for none.")
    preview_keys = PreviewSettings.model_fields.keys() - TrainSettings.model_fields.keys()
    train = CommandLine("train", tuple(HydraConfig.get().overrides.task)).changed(dict.fromkeys(preview_keys))

    from rwx_lightning.previewing.previewer import preview  # Late, so that the checks above answer at once.

    preview(settings, train)


if __name__ == "__main__":
    main()
