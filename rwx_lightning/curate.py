"""Label raw logs for training: `python -m rwx_lightning.curate input=LOGS output=FOLDER`."""

import shutil
from collections.abc import Iterator
from itertools import islice
from typing import Any

from rwx_lightning.command import command
from rwx_lightning.console import show_table, tell, with_progress
from rwx_lightning.curation.output import Output
from rwx_lightning.curation.pipeline import Curated, Pipeline
from rwx_lightning.curation.report import Funnel, write_report
from rwx_lightning.curation.shards import WORK_PREFIX, run_sharded
from rwx_lightning.errors import InputError
from rwx_lightning.files import locked_folder
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.settings.evaluation import HintTaskSettings
from rwx_lightning.tool_calls.faults import Precedents
from rwx_lightning.tool_calls.suppliers import SESSIONS_TO_LEARN_FROM


@command("curate")
def main(config: dict[str, Any]) -> None:
    settings, funnel = validated(CurateSettings, **config), Funnel()
    output = Output(settings)
    reader = Reader(settings.input, settings, writes=output.files, skip=output.own_folders)
    if settings.model.name:
        from rwx_lightning.models.local_model import LocalModel

        LocalModel(settings.model.name, settings.model, [])  # A wrong name should not wait for the judges.
    if settings.dry_run:
        for _ in _curated(settings, reader, funnel):
            pass
    else:
        with locked_folder(settings.output, "output"):
            # They hold sessions from before the privacy stage.
            for abandoned in settings.output.glob(WORK_PREFIX + "*"):
                shutil.rmtree(abandoned)
            output.write(_curated(settings, reader, funnel), funnel, reader.files)
            if settings.model.name and funnel.has_hints:
                _select_hints(settings)
            write_report(settings, funnel)
    for table in funnel.tables():
        show_table(table[0], table[1:])
    for line in (
        ["A dry run: no judge was asked, and nothing was written."] if settings.dry_run else funnel.advice(settings)
    ):
        tell(line)
    if settings.dry_run:
        return
    if not funnel.kept:
        raise InputError(f"{funnel.why_nothing_is_kept(settings)} See {output.dropped}.")
    tell(f"Report: {output.report}")
    tell(f"Next: python -m rwx_lightning.train +experiment=opsd data.path={output.kept}")


def _select_hints(settings: CurateSettings) -> None:
    from rwx_lightning.evaluation import hints  # Late: it loads torch.

    kept, output = settings.output / "sessions.jsonl", settings.output / "hints"
    task = HintTaskSettings(task="hints", input=kept, output=output, seed=0, model=settings.model, hints=settings.hints)
    findings = hints.run(task)
    (output / "sessions.jsonl").replace(kept)
    findings.publish(output)


def _curated(settings: CurateSettings, reader: Reader, funnel: Funnel) -> Iterator[Curated]:
    precedents = Precedents()
    pipeline = Pipeline(settings, precedents)  # Also with shards, so that a mistake in its settings is met here.
    reader.set_aside = (lambda record: None) if settings.bad_records else None  # The second pass writes them.
    for _, session in islice(reader, SESSIONS_TO_LEARN_FROM):
        if not pipeline.opt_outs.reason(session):
            precedents.learn(session)
    with setting_aside(settings.bad_records) as reader.set_aside:
        is_sharded = settings.shards > 1 and not settings.dry_run
        results = run_sharded(settings, precedents, reader) if is_sharded else pipeline.run(reader)
        for curated in with_progress(results, "sessions"):
            funnel.add(curated)
            yield curated
    if not len(funnel):
        raise InputError(f"input: {settings.input} holds no session; do its records include the messages?")
    pipeline.opt_outs.require_users(bool(reader.counts["sessions with a user id"]))


if __name__ == "__main__":
    main()
