"""Have people correct sessions in Potato: `python -m rwx_lightning.review action=open input=SESSIONS output=FOLDER`."""

import shlex
from typing import Any

from rwx_lightning.command import command
from rwx_lightning.command_line import override
from rwx_lightning.console import show_counts, tell
from rwx_lightning.corrections.collecting import CORRECTED_TURNS, Collection
from rwx_lightning.corrections.output import REPORT, SESSIONS, write_collection
from rwx_lightning.corrections.potato.exports import EXPORT
from rwx_lightning.corrections.potato.serving import serve
from rwx_lightning.corrections.project import write_project
from rwx_lightning.corrections.report import conclusion_of
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.files import locked_folder
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.review import ReviewSettings

_SHOWN_PROBLEMS = 20


@command("review")
def main(config: dict[str, Any]) -> None:
    settings = validated(ReviewSettings, **config)
    if settings.action == "open":
        _open(settings)
    else:
        _collect(settings)


def _open(settings: ReviewSettings) -> None:
    with blaming("output", "name a folder"):
        settings.output.mkdir(parents=True, exist_ok=True)
    with locked_folder(settings.output, "output"):
        counts = write_project(settings)
        show_counts("Sessions", counts)
        project = shlex.quote(override("input", settings.output))
        tell(f"When the edits are made: python -m rwx_lightning.review action=collect {project} output=corrections")
        if settings.serve:
            serve(settings.output, settings.port)


def _collect(settings: ReviewSettings) -> None:
    sessions = settings.output / SESSIONS
    if sessions.exists() and not (settings.output / EXPORT).exists():
        raise InputError(f"output: {sessions} exists, and `review` did not write it; name another folder.")
    collection = Collection(settings)
    has_corrections = collection.counts[CORRECTED_TURNS] > 0
    has_earlier_sessions = sessions.exists() and sessions.stat().st_size > 0
    if has_earlier_sessions and not has_corrections:
        raise InputError(
            f"input: {settings.input} has no edit to train on, so {settings.output} is as it was; "
            "name another output, or remove that one."
        )
    with locked_folder(settings.output, "output"):
        write_collection(collection, settings.output)

    conclusion = conclusion_of(collection, sessions)
    tell(conclusion.answer)
    show_counts("Collected", collection.counts)
    for trace_id, annotator, step, problem in collection.problems[:_SHOWN_PROBLEMS]:
        tell(f"WARNING: trace {trace_id}, {step}, by {annotator}: {problem}.")
    tell(f"Report: {settings.output / REPORT}")
    for step in conclusion.next_step.splitlines():
        tell(f"Next: {step}")


if __name__ == "__main__":
    main()
