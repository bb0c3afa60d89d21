"""`task=regenerate`: write each flagged turn again, without and with its hint or by two models, and compare."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from rwx_lightning.console import with_progress
from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.generating import Request, from_server
from rwx_lightning.evaluation.grading import grade
from rwx_lightning.evaluation.mistakes import FEEDBACK, UNFLAGGED, Case, choose_cases
from rwx_lightning.files import new_file
from rwx_lightning.judging.judges import Judges, in_order
from rwx_lightning.logs.sources import raw_records
from rwx_lightning.reports.findings import Findings, estimates_chart
from rwx_lightning.reports.intervals import Rate, shown
from rwx_lightning.sessions.schema import Json, Message, Record
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.settings.evaluation import EvaluateSettings

_FLAGGED, _ALL, _MAX_SHOWN_TURNS = "all flagged", "all turns", 300
_MEASURES = {
    "avoided": "Mistake avoided",
    "right_action": "Right action",
    "mentions_hint": "Mentions a hint",
    "schema_error": "Schema error",
    "calls_a_tool": "Calls a tool",
    "characters": "Characters in a reply",
}


class Generation(Record):
    session: str
    turn: int
    condition: str
    sample: int
    reply: Message


def _conditions(settings: EvaluateSettings) -> dict[str, tuple[str, bool]]:
    """Each with its model, and whether that is shown the hint."""
    name, baseline = settings.model.name or "", settings.regenerate.baseline
    if baseline:
        return {"baseline": (baseline, False), "model": (name, False)}
    return {"without hint": (name, False), "with hint": (name, True)}


def _generated(settings: EvaluateSettings, cases: list[Case], faults: Counter[str]) -> Iterator[Generation]:
    if settings.server.base_url:
        generate = from_server
    else:
        from rwx_lightning.evaluation.generating_locally import locally as generate  # Late: it loads torch.
    own, conditions = settings.regenerate, _conditions(settings)
    for name in dict.fromkeys(name for name, _ in conditions.values()):
        planned = [
            (condition, Request(case, with_hint, sample, temperature))
            for condition, (model, with_hint) in conditions.items()
            for case in (cases if model == name else [])
            for is_greedy in [case.kind.startswith((FEEDBACK, UNFLAGGED))]
            for sample, temperature in enumerate([0.0] if is_greedy else [own.temperature] * own.samples)
        ]
        replies = generate(settings, name, [request for _, request in planned], faults)
        for (condition, request), reply in zip(planned, replies, strict=True):
            if reply is not None:
                session, turn = request.case.key
                yield Generation(
                    session=session, turn=turn, condition=condition, sample=request.sample, reply=Message(**reply)
                )


def _saved(path: Path) -> Iterator[Generation]:
    for raw in raw_records(path):
        try:
            yield Generation.model_validate(raw.parse())
        except (RecordError, ValidationError):
            raise InputError(f"{path}:{raw.line}: this is not a generation that `evaluate` saved.") from None


def _compared(graded: dict[Case, dict[str, list[dict[str, float]]]], conditions: list[str]) -> Json:
    """A turn counts once, whatever its number of samples, and only where both conditions have a grade."""
    rates = defaultdict[tuple[str, str, str], Rate](Rate)
    for case, samples in graded.items():
        for measure in _MEASURES:
            values = [[grades[measure] for grades in samples[name] if measure in grades] for name in conditions]
            groups = [case.kind] if case.kind == UNFLAGGED else [_FLAGGED, case.kind]
            for group in ([*groups, _ALL] if measure == "mentions_hint" else groups) if all(values) else ():
                for name, own in zip(conditions, values, strict=True):
                    rates[group, measure, name].add(case.key[0], sum(own) / len(own))
    found: Json = defaultdict(dict)
    for group, measure in dict.fromkeys(key[:2] for key in list(rates)):
        first, second = sides = [rates[group, measure, name] for name in conditions]
        estimates = (side.as_mean() if measure == "characters" else side.as_share() for side in sides)
        found[group][measure] = {
            "turns": first.count,
            **dict(zip(conditions, estimates, strict=True)),
            "change": second.minus(first),
        }
    return dict(found)


def run(settings: EvaluateSettings) -> Findings:
    notes, faults, conditions = list[str](), Counter[str](), list(_conditions(settings))
    judges = Judges(settings.judge, settings.output / "judge_cache") if settings.judge.base_url else None
    chosen, is_held_out = choose_cases(settings, notes)
    cases, path = {case.key: case for case in chosen}, settings.regenerate.generations
    if path is None:
        with new_file(path := settings.output / "generations.jsonl", "output") as file:
            for made in with_progress(_generated(settings, chosen, faults), "replies"):
                file.write(json.dumps(made.model_dump(exclude_none=True)).encode() + b"\n")
    generations = [one for one in _saved(path) if (one.session, one.turn) in cases and one.condition in conditions]
    notes += [f"{count:,} replies are missing: {fault}." for fault, count in (+faults).items()]
    if not generations:
        raise InputError(
            f"regenerate.generations: {path} has no reply to these turns and conditions. {' '.join(notes)}".strip()
        )

    graded = defaultdict[Case, dict[str, list[dict[str, float]]]](lambda: defaultdict(list))
    examples = defaultdict[Case, dict[str, Message]](dict)
    grades = in_order(
        lambda one: grade(cases[one.session, one.turn], one.reply, judges), generations, settings.judge.concurrency
    )
    for one, own in zip(generations, grades, strict=True):
        graded[case := cases[one.session, one.turn]][one.condition].append(own)
        examples[case].setdefault(one.condition, one.reply)
    found = _compared(graded, conditions)
    flagged = [case for case in examples if case.kind != UNFLAGGED]
    if ungraded := len(flagged) - found.get(_FLAGGED, {}).get("avoided", {}).get("turns", 0):
        why = "the judge gave no answer" if judges else "they need a judge; set one, with regenerate.generations"
        notes.append(f"{ungraded:,} flagged turns have no grade: {why}.")

    tables, charts = [], []
    for measure, title in _MEASURES.items():
        form = ".0f" if measure == "characters" else ".1%"
        groups = {group: own[measure] for group, own in found.items() if measure in own}
        if measure not in ("avoided", "right_action"):
            groups = {
                group: own for group, own in groups.items() if group == (_ALL if "hint" in measure else UNFLAGGED)
            }
        elif groups:
            bars = {f"{group}: {name}": own[name] for group, own in groups.items() for name in conditions}
            charts.append(estimates_chart(f"{title} (%)", bars))
        rows = [
            [
                group,
                f"{own['turns']:,}",
                *(shown(own[name], form) for name in conditions),
                shown(own["change"], f"+{form}"),
            ]
            for group, own in groups.items()
        ]
        tables += [[[title, "turns", *conditions, "change"], *rows]] if rows else []
    notes.append("Intervals are 95%, paired by turn and clustered by session.")
    results = {"conditions": conditions, "held_out": is_held_out, "by_evidence": found}
    details = [(case, examples[case]) for case in flagged[:_MAX_SHOWN_TURNS]]
    return Findings("Regenerated turns", results, tables, charts, notes, "regenerate", details)
