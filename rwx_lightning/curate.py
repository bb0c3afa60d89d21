"""Label raw logs for training: `python -m rwx_lightning.curate input=LOGS output=FOLDER`."""

from typing import Any

from rwx_lightning.command import command
from rwx_lightning.command_line import CommandLine, override
from rwx_lightning.console import show_table, tell
from rwx_lightning.curation.advice import advice, why_nothing_is_kept
from rwx_lightning.curation.funnel import Funnel
from rwx_lightning.curation.hint_selection import require_model, select_kept_hints
from rwx_lightning.curation.output import Output
from rwx_lightning.curation.report import write_report
from rwx_lightning.curation.shards import remove_abandoned_work
from rwx_lightning.curation.starter_rules import write_starter_rules
from rwx_lightning.curation.whole_log import count_log, curate_log
from rwx_lightning.errors import InputError
from rwx_lightning.files import locked_folder
from rwx_lightning.logs.reader import Reader
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.curation import CurateSettings


@command("curate")
def main(config: dict[str, Any]) -> None:
    settings = validated(CurateSettings, **config)
    output = Output(settings)
    reader = Reader(settings.input, settings, writes=output.files, skip=output.folders)
    if settings.model.name:
        require_model(settings.model)  # A wrong name should not come to light only after the judges have run.

    if settings.dry_run:
        _show(count_log(settings, reader))
        tell("A dry run: no judge was asked, and nothing was written.")
        return

    funnel = Funnel()
    with locked_folder(settings.output, "output"):
        remove_abandoned_work(settings.output)
        output.write(curate_log(settings, reader, funnel), funnel, reader.files)
        if settings.model.name and funnel.has_hints:
            select_kept_hints(settings, output)
        write_report(settings, output, funnel)
        about_rules = write_starter_rules(output.starter_rules, funnel.failure_groups)

    _show(funnel)
    for line in advice(funnel, settings):
        tell(line)
    if not funnel.kept:
        raise InputError(f"{why_nothing_is_kept(funnel, settings)} See {output.dropped}.")
    if about_rules:
        tell(about_rules)
    tell(f"Report: {output.report}")
    training = CommandLine("train", ("+experiment=opsd", override("data.path", output.kept)))
    tell(f"Next: {training}")


def _show(funnel: Funnel) -> None:
    for headings, *rows in funnel.tables():
        show_table(headings, rows)


if __name__ == "__main__":
    main()
