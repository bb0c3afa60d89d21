"""The conclusion, tables and charts of rollouts, and the sessions that the page shows."""

from collections import Counter

from rwx_lightning.evaluation.rollouts.comparison import Comparison, Played
from rwx_lightning.evaluation.rollouts.playing import FINISHED, facts_of
from rwx_lightning.reports.charts import estimates_chart
from rwx_lightning.reports.estimates import Estimate, in_words, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.page import Table
from rwx_lightning.reports.verdicts import Conclusion, points_cell, sentence
from rwx_lightning.sessions.schema import Json

_MAX_SHOWN = 100  # Trials on the page.
_MAX_ENDINGS = 8  # Reasons why sessions ended, for each model.
_NO_OUTCOMES = Conclusion(
    "There is no verdict: the sessions have no outcome.",
    "Give the environment a get_reward, or have a judge of the curate command rate them.",
    is_warning=True,
)
_NEXT_STEPS = {
    "better": "Use {model}. The export command prepares a run for a server.",
    "worse": "Keep {baseline}, and read the tasks that changed in the report.",
    "unclear": "Play more tasks: four times as many halve the interval.",
}


def findings_of(model: Played, baseline: Played | None = None) -> Findings:
    results = model.figures()
    sides = [results]
    notes = _unusual_endings(model)
    tables = []
    if baseline is None:
        conclusion = _of_one_model(results)
        failed = [session for session in model.sessions if session.outcome == "failure"]
        rows = [[(model.name, session)] for session in failed]
        heading = "Sessions that failed"
    else:
        comparison = Comparison(model, baseline)
        changes = comparison.changes
        sides.insert(0, baseline.figures())
        results = results | {"baseline": sides[0], "change": changes, "verdict": comparison.verdict}
        conclusion = _of_two_models(comparison, model.name, baseline.name)
        notes += _unusual_endings(baseline)
        tables.append(_changes_table(changes))
        losses_first = sorted(comparison.changed, key=lambda pair: pair.gain)
        rows = [[(baseline.name, pair.baseline), (model.name, pair.model)] for pair in losses_first]
        heading = "Tasks that changed"

    if len(rows) > _MAX_SHOWN:
        heading += f": the first {_MAX_SHOWN} of {len(rows):,}"
    notes.append("Intervals are 95%, and each task or group of tasks counts once.")
    chart = estimates_chart("Task success (%)", {side["model"]: side["task_success"] for side in sides})
    return Findings(
        "Rollouts",
        conclusion,
        results,
        [_overview_table(sides), *tables],
        [chart],
        notes,
        template="rollouts",
        details=[(heading, rows[:_MAX_SHOWN])],
    )


def _of_one_model(figures: Json) -> Conclusion:
    if figures["task_success"]["value"] is None:
        return _NO_OUTCOMES
    return Conclusion(
        f"{figures['model']} succeeds in {in_words(figures['task_success'])} of {figures['sessions']:,} sessions.",
        "Set rollouts.baseline to compare it with another model, or curate sessions.jsonl to train on it.",
    )


def _of_two_models(comparison: Comparison, model: str, baseline: str) -> Conclusion:
    if comparison.success is None:
        return _NO_OUTCOMES
    next_step = _NEXT_STEPS[comparison.verdict].format(model=model, baseline=baseline)
    return Conclusion(sentence(model, baseline, [comparison.success]), next_step)


def _overview_table(sides: list[Json]) -> Table:
    table = [["Model", "sessions", "task success", "tool errors", "calls a session"]]
    for figures in sides:
        errors = Estimate(value=figures["rate"], interval=figures["interval"])
        cells = [shown(figures["task_success"]), shown(errors), f"{figures['calls_per_session']:.2f}"]
        table.append([figures["model"], f"{figures['sessions']:,}", *cells])
    return table


def _changes_table(changes: dict[str, Estimate]) -> Table:
    return [
        ["Model minus baseline", ""],
        ["task success", points_cell(changes["task_success"])],
        ["tool errors", points_cell(changes["rate"])],
        ["calls a session", shown(changes["calls_per_session"], "+.2f")],
    ]


def _unusual_endings(played: Played) -> list[str]:
    endings = Counter((facts_of(session)["ended"], session.outcome == "incomplete") for session in played.sessions)
    del endings[FINISHED, False]
    notes = []
    for (reason, is_incomplete), count in endings.most_common(_MAX_ENDINGS):
        fate = "are left out" if is_incomplete else "ended"
        notes.append(f"{played.name}: {count:,} sessions {fate} because {reason.rstrip('.')}.")
    return notes
