"""Have people correct sessions in Potato: `python -m rwx_lightning.review action=open input=SESSIONS output=FOLDER`."""

import shlex
from typing import Any

from rwx_lightning.command import command
from rwx_lightning.console import show_counts, tell
from rwx_lightning.corrections.annotations import EXPORT
from rwx_lightning.corrections.collecting import Collection
from rwx_lightning.corrections.project import write_project
from rwx_lightning.corrections.serving import serve
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.files import locked_folder
from rwx_lightning.settings.common import validated
from rwx_lightning.settings.review import ReviewSettings

_SHOWN_PROBLEMS = 20


@command("review")
def main(config: dict[str, Any]) -> None:
    settings = validated(ReviewSettings, **config)
    (_open if settings.action == "open" else _collect)(settings)


def _open(settings: ReviewSettings) -> None:
    with blaming("output", "name a folder"):
        settings.output.mkdir(parents=True, exist_ok=True)
    with locked_folder(settings.output, "output"):
        show_counts("Sessions", write_project(settings))
        project = shlex.quote(f"input={settings.output}")
        tell(f"When the edits are made: python -m rwx_lightning.review action=collect {project} output=corrections")
        if settings.serve:
            serve(settings.output, settings.port)


def _collect(settings: ReviewSettings) -> None:
    sessions = settings.output / "sessions.jsonl"
    if sessions.exists() and not (settings.output / EXPORT).exists():
        raise InputError(f"output: {sessions} exists, and `review` did not write it; name another folder.")
    collection = Collection(settings)
    if sessions.exists() and sessions.stat().st_size and not collection.counts["corrected turns"]:
        raise InputError(
            f"input: {settings.input} has no edit to train on, so {settings.output} is as it was; "
            "name another output, or remove that one."
        )
    with locked_folder(settings.output, "output"):
        collection.write(settings.output)
    show_counts("Collected", collection.counts)
    for one in collection.problems[:_SHOWN_PROBLEMS]:
        tell(f"WARNING: trace {one['trace_id']}, {one['step']}, by {one['annotator']}: {one['problem']}.")
    tell(f"Report: {settings.output / 'report.html'}")
    if collection.counts["corrected turns"]:
        tell(f"Next: python -m rwx_lightning.train +experiment=opsd {shlex.quote(f'data.path={sessions}')} (or dpo)")


if __name__ == "__main__":
    main()
