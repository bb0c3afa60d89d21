"""The report of hint selection: the verdicts, and what the hints and their placebos do to the teacher."""

from collections import Counter
from pathlib import Path

from rwx_lightning.command_line import CommandLine, override
from rwx_lightning.hints.choice import FAILED_CHECK, HARMFUL, HELPFUL, INERT, VERDICTS
from rwx_lightning.hints.selection import Selection
from rwx_lightning.reports.charts import Chart, estimates_chart
from rwx_lightning.reports.estimates import Estimate, in_words, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.intervals import Rate
from rwx_lightning.reports.page import Table, counted
from rwx_lightning.reports.verdicts import Conclusion
from rwx_lightning.sessions.schema import Json

_MAX_SHOWN_TURNS = 1000
_WORST_FIRST = (HARMFUL, FAILED_CHECK, INERT, HELPFUL)
_EFFECT_TITLE = "Change in a mistake's log-probability"


def findings_of(selection: Selection, written: Path) -> Findings:
    """`written` is the file of the sessions with the chosen hints."""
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
    if len(turns) > _MAX_SHOWN_TURNS:
        notes.append(f"The page shows the worst {_MAX_SHOWN_TURNS:,} turns. results.json has them all.")
    worst_first = sorted(turns, key=lambda turn: (_WORST_FIRST.index(turn["verdict"]), -turn["effect"]))
    return Findings(
        title="What the hints do",
        conclusion=_conclusion(turns, effects, written),
        results={"counts": dict(counts), "effect": effects, "kl": kl, "turns": turns},
        tables=[counted("Hints", counts), _effects_table(effects), _kl_table(kl)],
        charts=[estimates_chart("Mean change (negative helps)", effects, scale=1), _histogram(scores)],
        notes=notes,
        template="hints",
        details=worst_first[:_MAX_SHOWN_TURNS],
    )


def removed_hints(selection: Selection) -> int:
    return sum(turn["verdict"] != HELPFUL for turn in selection.turns)


def _conclusion(turns: list[Json], effects: dict[str, Estimate], written: Path) -> Conclusion:
    if not turns:
        answer = "No hint was scored: every flagged turn is past the length limit."
        return Conclusion(answer, "Raise model.max_length.", is_warning=True)
    helpful = sum(turn["verdict"] == HELPFUL for turn in turns)
    answer = f"{helpful:,} of {len(turns):,} hints help, and are kept. {_against_placebos(effects)}"
    if not helpful:
        return Conclusion(answer, "Write hints that name the right value or tool, or try a larger model.")
    return Conclusion(answer, str(CommandLine("train", ("+experiment=opsd", override("data.path", written)))))


def _against_placebos(effects: dict[str, Estimate]) -> str:
    lead = effects["hint minus placebo"]
    if lead["value"] is None:
        return f"On average, a hint changes its mistake's log-probability by {in_words(effects['hint'], '+.2f')}."
    standing = "are not shown to do better than"
    if lead["interval"] and lead["interval"][1] < 0:
        standing = "do better than"
    if lead["interval"] and lead["interval"][0] > 0:
        standing = "do worse than"
    return (
        f"On average, the hints {standing} a placebo: a mistake's log-probability differs by {in_words(lead, '+.2f')}."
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
    effects = {side: [score["effect"] for score in of_side] for side, of_side in scores.items() if of_side}
    chart = Chart()
    if not effects:
        return chart
    with chart.axes(_EFFECT_TITLE) as axes:
        axes.hist(list(effects.values()), bins=20, label=list(effects))
        axes.set_ylabel("turns")
        axes.locator_params(axis="y", integer=True)
        axes.legend()
    return chart
