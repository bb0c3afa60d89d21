"""Label raw logs for training: `python -m rwx_lightning.curate input=LOGS output=FOLDER`."""

from typing import Any

from rwx_lightning.command import command
from rwx_lightning.console import tell
from rwx_lightning.curation.advice import advice, why_nothing_is_kept
from rwx_lightning.curation.conclusion import conclusion_of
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
from rwx_lightning.reports.findings import show_summary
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
        funnel = count_log(settings, reader)
        show_summary(conclusion_of(funnel, settings, output), funnel.tables(), notes=[])
        return

    funnel = Funnel()
    with locked_folder(settings.output, "output"):
        remove_abandoned_work(settings.output)
        output.write(curate_log(settings, reader, funnel), funnel, reader.files)
        notes = list(advice(funnel, settings))
        if settings.model.name and funnel.has_hints:
            notes.append(select_kept_hints(settings, output, funnel))
        conclusion = conclusion_of(funnel, settings, output)
        write_report(settings, output, funnel, conclusion, notes)
        about_rules = write_starter_rules(output.starter_rules, funnel.failure_groups)

    show_summary(conclusion, funnel.tables(), notes)
    if not funnel.kept:
        raise InputError(f"{why_nothing_is_kept(funnel, settings)} See {output.dropped}.")
    if about_rules:
        tell(about_rules)
    tell(f"Report: {output.report}")


if __name__ == "__main__":
    main()
