"""Run whole rounds, and keep only a better model: `python -m rwx_lightning.improve input=... output=FOLDER`."""

from typing import Any

from rwx_lightning.command import command
from rwx_lightning.files import locked_folder
from rwx_lightning.improving.report import findings_of
from rwx_lightning.improving.rounds import Rounds
from rwx_lightning.logs.sources import find_files
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.improving import ImproveSettings


@command("improve")
def main(config: dict[str, Any]) -> None:
    settings = validated(ImproveSettings, **config)
    find_files(settings.input, "input")
    with locked_folder(settings.output, "output"):
        rounds = Rounds(settings).run()
        findings_of(rounds, settings).publish(settings.output)


if __name__ == "__main__":
    main()
