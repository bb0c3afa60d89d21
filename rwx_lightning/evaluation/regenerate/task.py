"""Choose the turns, have them written again, grade the replies, and compare the two conditions."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import GENERATIONS_FILE, JUDGE_CACHE
from rwx_lightning.evaluation.regenerate.cases import UNFLAGGED, Case, choose_cases
from rwx_lightning.evaluation.regenerate.comparison import ALL_FLAGGED, Samples, compare
from rwx_lightning.evaluation.regenerate.generations import Generation, read_generations, write_generations
from rwx_lightning.evaluation.regenerate.grading import grade
from rwx_lightning.evaluation.regenerate.report import findings_of
from rwx_lightning.evaluation.regenerate.requests import conditions_of
from rwx_lightning.evaluation.serving import announce_resuming, forget_replies
from rwx_lightning.judging.judges import Judges, in_order
from rwx_lightning.reports.findings import Findings
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import EvaluateSettings


class _Reply(NamedTuple):
    """A saved reply, matched to its case."""

    case: Case
    generation: Generation


def run(settings: EvaluateSettings) -> Findings:
    notes: list[str] = []
    conditions = [condition.name for condition in conditions_of(settings)]
    judges = None
    if settings.judge.base_url:
        judges = Judges(settings.judge, settings.output / JUDGE_CACHE)
    chosen = choose_cases(settings, notes)

    path = settings.regenerate.generations
    is_complete = True
    if path is None:
        announce_resuming(settings)
        path = settings.output / GENERATIONS_FILE
        is_complete = write_generations(path, settings, chosen.cases, notes)
    replies = list(_saved_replies(path, chosen.cases, conditions))
    if not replies:
        fault = f"regenerate.generations: {path} has no reply to these turns and conditions."
        raise InputError(" ".join([fault, *notes]))

    by_evidence = compare(_graded(replies, judges, settings.judge.concurrency), conditions)
    forget_replies(settings, is_complete)
    examples = _first_replies_to_flagged_turns(replies)
    if ungraded := len(examples) - _graded_flagged_turns(by_evidence):
        why = "the judge gave no answer" if judges else "they need a judge; set one, with regenerate.generations"
        notes.append(f"{ungraded:,} flagged turns have no grade: {why}.")
    notes.append("Intervals are 95%, paired by turn and clustered by session.")
    results = {"conditions": conditions, "held_out": chosen.is_held_out, "by_evidence": by_evidence}
    return findings_of(results, examples, settings, notes)


def _saved_replies(path: Path, cases: list[Case], conditions: list[str]) -> Iterator[_Reply]:
    """The file's replies to these cases. An earlier run's file may have others too."""
    by_place = {(case.session.id, case.turn): case for case in cases}
    for generation in read_generations(path):
        case = by_place.get((generation.session, generation.turn))
        if case and generation.condition in conditions:
            yield _Reply(case, generation)


def _graded(replies: list[_Reply], judges: Judges | None, concurrency: int) -> dict[Case, Samples]:
    all_grades = in_order(lambda reply: grade(reply.case, reply.generation, judges), replies, concurrency)
    graded: dict[Case, Samples] = defaultdict(lambda: defaultdict(list))
    for reply, grades in zip(replies, all_grades, strict=True):
        graded[reply.case][reply.generation.condition].append(grades)
    return graded


def _first_replies_to_flagged_turns(replies: list[_Reply]) -> dict[Case, dict[str, Generation]]:
    examples: dict[Case, dict[str, Generation]] = defaultdict(dict)
    for reply in replies:
        if reply.case.kind != UNFLAGGED:
            examples[reply.case].setdefault(reply.generation.condition, reply.generation)
    return examples


def _graded_flagged_turns(by_evidence: dict[str, Json]) -> int:
    """For how many flagged turns it was decided, under both conditions, whether the mistake was avoided."""
    measures = by_evidence.get(ALL_FLAGGED, {})
    if "avoided" not in measures:
        return 0
    return int(measures["avoided"]["turns"])
