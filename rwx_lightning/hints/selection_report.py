"""The report of hint selection: the verdicts, and what the hints and their placebos do to the teacher."""

from collections import Counter

from rwx_lightning.hints.choice import VERDICTS
from rwx_lightning.hints.selection import Selection
from rwx_lightning.reports.charts import Chart, estimates_chart
from rwx_lightning.reports.estimates import Estimate, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.intervals import Rate
from rwx_lightning.reports.page import Table, counted
from rwx_lightning.sessions.schema import Json

_MAX_SHOWN_TURNS = 1000
_EFFECT_TITLE = "Change in a mistake's log-probability"


def findings_of(selection: Selection) -> Findings:
    turns = selection.turns
    counts = Counter(dict.fromkeys(VERDICTS, 0))
    counts["not scored: past the length limit"] = selection.too_long
    counts.update(turn["verdict"] for turn in turns)

    # A turn's entry holds the score of its best wording, and its placebo's score under "placebo".
    scores = {"hint": turns, "placebo": [turn["placebo"] for turn in turns if turn["placebo"]]}
    effects = _mean_effects(turns)
    kl = {side: _summed_kl(side_scores) for side, side_scores in scores.items()}

    notes = ["sessions.jsonl keeps the helpful hints. The other turns stay flagged, with no hint."]
    if without_span := [turn for turn in turns if not turn["faulty_span"]]:
        notes.append(
            f"{len(without_span):,} turns have no faulty_span, so the whole action is measured, its sound parts too."
        )
    least_helped_first = sorted(turns, key=lambda turn: -turn["effect"])
    return Findings(
        title="What the hints do",
        results={"counts": dict(counts), "effect": effects, "kl": kl, "turns": turns},
        tables=[counted("Hints", counts), _effects_table(effects), _kl_table(kl)],
        charts=[estimates_chart("Mean change (negative helps)", effects, scale=1), _histogram(scores)],
        notes=notes,
        template="hints",
        details=least_helped_first[:_MAX_SHOWN_TURNS],
    )


def _mean_effects(turns: list[Json]) -> dict[str, Estimate]:
    hint = Rate()
    placebo = Rate()
    difference = Rate()
    for turn in turns:
        hint.add(turn["session"], turn["effect"])
        if turn["placebo"]:
            placebo.add(turn["session"], turn["placebo"]["effect"])
            difference.add(turn["session"], turn["effect"] - turn["placebo"]["effect"])
    return {"hint": hint.as_mean(), "placebo": placebo.as_mean(), "hint minus placebo": difference.as_mean()}


def _summed_kl(scores: list[Json]) -> dict[str, float]:
    return {
        "reasoning": sum(score["kl"]["reasoning"] for score in scores),
        "action": sum(score["kl"]["action"] for score in scores),
    }


def _effects_table(effects: dict[str, Estimate]) -> Table:
    rows = [[side, shown(effect, "+.2f")] for side, effect in effects.items()]
    return [[_EFFECT_TITLE, "mean"], *rows]


def _kl_table(kl: dict[str, dict[str, float]]) -> Table:
    rows = [[side, f"{sums['reasoning']:,.1f}", f"{sums['action']:,.1f}"] for side, sums in kl.items()]
    return [["KL, summed", "reasoning", "action"], *rows]


def _histogram(scores: dict[str, list[Json]]) -> Chart:
    effects = [[score["effect"] for score in side_scores] for side_scores in scores.values()]
    chart = Chart()
    with chart.axes(_EFFECT_TITLE) as axes:
        axes.hist(effects, bins=20, label=list(scores))
        axes.legend()
    return chart
