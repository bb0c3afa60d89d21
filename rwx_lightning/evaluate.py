"""Measure hints, mistakes, tool errors or a live experiment: `python -m rwx_lightning.evaluate task=TASK ...`."""

from importlib import import_module
from typing import Any

from rwx_lightning.command import command
from rwx_lightning.files import locked_folder
from rwx_lightning.logs.sources import find_files
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.evaluation import EvaluateSettings


@command("evaluate")
def main(config: dict[str, Any]) -> None:
    settings = validated(EvaluateSettings, **config)
    for path in settings.inputs.values():
        find_files(path, "input")
    with locked_folder(settings.output, "output"):
        # Each task is a module, and only some need torch.
        import_module(f"rwx_lightning.evaluation.{settings.task}").run(settings).publish(settings.output)


if __name__ == "__main__":
    main()
