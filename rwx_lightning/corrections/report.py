"""What `collect` tells its user: the answer in a sentence, what to do next, and a page of every edit."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from rwx_lightning.command_line import override
from rwx_lightning.corrections.collecting import CORRECTED_TURNS, Collection, step_name
from rwx_lightning.corrections.diffs import Run, character_runs, word_runs
from rwx_lightning.reports.page import counted, write_page
from rwx_lightning.reports.verdicts import Conclusion
from rwx_lightning.sessions.schema import Json


class _Change(NamedTuple):
    """One edited field of a step."""

    edit: Json  # As in Potato's record.
    words: list[Run]
    characters: list[Run]  # Empty where they would show no more than the words do.


class _EditedStep(NamedTuple):
    """All that one person changed in one step."""

    record: Json
    name: str
    changes: list[_Change]
    objections: list[str]  # Why it is not trained.


def conclusion_of(collection: Collection, sessions_file: Path) -> Conclusion:
    return Conclusion(_answer(collection), _next_steps(collection, sessions_file))


def _answer(collection: Collection) -> str:
    corrected = collection.counts[CORRECTED_TURNS]
    faulty = len(collection.problems)
    passed_over = len(collection.passed_over)
    if not (corrected or faulty or passed_over):
        return "There is nothing to train on, since the project has no edits that may be used."

    clauses = ["There is nothing to train on yet"]
    if corrected:
        clauses = [f"{_so_many(corrected, 'corrected turn')} can be trained on"]
    if faulty:
        clauses.append(f"{_so_many(faulty, 'edit')} must be repaired")
    if passed_over:
        clauses.append(f"{_so_many(passed_over, 'edit')} will not be used")
    return "; ".join(clauses) + "."


def _so_many(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _next_steps(collection: Collection, sessions_file: Path) -> str:
    """A line for each thing to do."""
    has_corrections = collection.counts[CORRECTED_TURNS] > 0
    steps = []
    if collection.problems:
        steps.append(_back_to_editor("Repair the faulty edits", collection))
    elif not has_corrections:
        steps.append(_back_to_editor("Rewrite some wrong turns", collection))
    if has_corrections:
        data = shlex.quote(override("data.path", sessions_file))
        training = f"python -m rwx_lightning.train +experiment=opsd {data}"
        steps.append(f"Train on the corrected turns, with opsd or dpo: {training}")
    return "\n".join(steps)


def _back_to_editor(task: str, collection: Collection) -> str:
    advice = f"{task} in the editor, and collect again"
    if collection.own_project is None:
        return f"{advice}."
    output = shlex.quote(override("output", collection.own_project))
    return f"{advice}. To open it: python -m rwx_lightning.review action=open {output}"


def write_report(collection: Collection, path: Path, sessions_file: Path) -> None:
    steps = _edited_steps(collection)
    write_page(
        path,
        "corrections",
        title="Corrections",
        conclusion=conclusion_of(collection, sessions_file),
        counts=counted("Collected", collection.counts),
        untrained=[step for step in steps if step.objections],
        trained=[step for step in steps if not step.objections],
    )


def _edited_steps(collection: Collection) -> list[_EditedStep]:
    objections = defaultdict(list)
    for trace_id, annotator, name, problem in [*collection.problems, *collection.passed_over]:
        objections[trace_id, annotator, name].append(problem)

    steps = []
    for record in collection.records:
        changes = defaultdict(list)
        for edit in record["edits"]:
            changes[step_name(edit["step_index"])].append(_change_of(edit))
        for name, step_changes in changes.items():
            step_objections = objections[record["trace_id"], record["annotator"], name]
            steps.append(_EditedStep(record, name, step_changes, step_objections))
    return steps


def _change_of(edit: Json) -> _Change:
    old = str(edit["original_text"])
    words = word_runs(old, edit["edited_text"])
    characters = character_runs(old, edit["edited_text"])
    return _Change(edit, words, [] if characters == words else characters)
