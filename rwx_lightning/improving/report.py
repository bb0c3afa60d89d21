"""One page, and one results.json, for all the rounds."""

from pathlib import Path

from rwx_lightning.command_line import CommandLine, override
from rwx_lightning.improving.contests import Result, TaskContest, TurnContest
from rwx_lightning.improving.rounds import BEST, OPSD, RFT, Round
from rwx_lightning.reports.charts import estimates_chart
from rwx_lightning.reports.estimates import Estimate, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.page import Table
from rwx_lightning.reports.verdicts import Conclusion, Difference, points_cell, sentence
from rwx_lightning.routing.turns import Treatment
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.improving import ImproveSettings


def findings_of(rounds: list[Round], settings: ImproveSettings) -> Findings:
    measure = TaskContest.measure if settings.plays_tasks else TurnContest.measure
    output = settings.output.resolve()
    scores = _scores(rounds)
    promotions = [found for found in rounds if found.promoted]
    best = settings.output / BEST
    results = {
        "measure": measure,
        "best": str(best) if promotions else None,
        "rounds": [_entry(found, output) for found in rounds],
    }
    return Findings(
        "Rounds",
        _conclusion(rounds, measure, best),
        results,
        _tables(rounds, measure),
        [estimates_chart(f"Held-out {measure} (%)", scores)],
        [*(note for found in rounds for note in _notes(found)), "Intervals are 95%, and changes are paired."],
        template="rounds",
        details=[(found.number, _links(found, output)) for found in rounds],
    )


def _conclusion(rounds: list[Round], measure: str, best: Path) -> Conclusion:
    for found in reversed(rounds):
        for experiment, model in found.models.items():
            if model == found.promoted:
                gain = _sentence("It", found.start.label, measure, found.against_start[experiment])
                exporting = CommandLine("export", (override("run_dir", model.name), "output=exported"))
                return Conclusion(
                    f"The best model is {model.label}, in {best}. {gain}",
                    f"It was chosen on this data, so confirm it on other data, and then export it: {exporting}",
                )

    tried = [(found.models[name], result) for found in rounds for name, result in found.against_start.items()]
    if not tried:
        return Conclusion(
            "No model is promoted: with no success to imitate, nothing was trained.",
            "Add easier tasks, or raise rollouts.samples.",
            is_warning=True,
        )
    model, result = max(tried, key=lambda pair: pair[1].change["value"] or 0)
    closest = _sentence(f"The closest, {model.label},", rounds[0].start.label, measure, result)
    next_step = "Keep the starting model. Run again in a new output with more data: a small gain needs much to show."
    if result.verdict == "worse":
        next_step = "Keep the starting model, and read each round's curves and comparisons to see what went wrong."
    return Conclusion(f"No model is promoted. {closest}", next_step)


def _sentence(model: str, baseline: str, measure: str, result: Result) -> str:
    score, baseline_score = result.score["value"], result.baseline_score["value"]
    if score is None or baseline_score is None:
        return f"{model} could not be compared with {baseline}: no held-out turn has a grade. A judge gives more."
    return sentence(model, baseline, [Difference(measure, score, baseline_score, result.change, result.verdict)])


def _scores(rounds: list[Round]) -> dict[str, Estimate]:
    scores: dict[str, Estimate] = {}
    for found in rounds:
        for experiment, result in found.against_start.items():
            scores.setdefault(found.start.label, result.baseline_score)
            scores[found.models[experiment].label] = result.score
    return scores


def _comparisons(found: Round) -> list[tuple[str, str, Result]]:
    """Each after the labels of its model and its baseline."""
    pairs = [(found.models[name].label, found.start.label, result) for name, result in found.against_start.items()]
    if found.opsd_against_rft:
        pairs.append((found.models[OPSD].label, found.models[RFT].label, found.opsd_against_rft))
    return pairs


def _tables(rounds: list[Round], measure: str) -> list[Table]:
    scores = [[label, shown(score)] for label, score in _scores(rounds).items()]
    if not scores:
        return []
    changes = [
        [f"{label} against {baseline}", points_cell(result.change), result.verdict]
        for found in rounds
        for label, baseline, result in _comparisons(found)
    ]
    return [[["Held out", measure], *scores], [["Comparison", "change", "verdict"], *changes]]


def _notes(found: Round) -> list[str]:
    imitated, corrected = found.turns[Treatment.IMITATE], found.turns[Treatment.CORRECT]
    notes = [f"Round {found.number} had {imitated:,} turns to imitate and {corrected:,} to correct."]
    if not imitated:
        notes.append("With no success to imitate, nothing was trained. Add easier tasks, or raise rollouts.samples.")
    elif not corrected:
        notes.append("With no hints, the default recipe is plain imitation. A judge or `_get_feedback` can write them.")
    return notes


def _links(found: Round, output: Path) -> dict[str, str]:
    """The round's other pages, by title."""
    links = {"Curation": f"round-{found.number}/curated/report.html"}
    links |= {f"Curves of {name}": f"round-{found.number}/{name}/curves.html" for name in found.models}
    for label, baseline, result in _comparisons(found):
        links[f"{label} against {baseline}"] = result.page.relative_to(output).as_posix()
    return links


def _entry(found: Round, output: Path) -> Json:
    def figures(result: Result) -> Json:
        return result._asdict() | {"page": result.page.relative_to(output).as_posix()}

    return {
        "round": found.number,
        "start": found.start.name,
        "turns": dict(found.turns),
        "against_start": {name: figures(result) for name, result in found.against_start.items()},
        "opsd_against_rft": figures(found.opsd_against_rft) if found.opsd_against_rft else None,
        "promoted": found.promoted.name if found.promoted else None,
    }
