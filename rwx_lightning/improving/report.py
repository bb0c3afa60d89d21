"""One page, and one results.json, for all the rounds."""

from pathlib import Path

from rwx_lightning.improving.contests import Result, TaskContest, TurnContest
from rwx_lightning.improving.rounds import BEST, OPSD, RFT, Round
from rwx_lightning.reports.charts import estimates_chart
from rwx_lightning.reports.estimates import Estimate, shown
from rwx_lightning.reports.findings import Findings
from rwx_lightning.reports.verdicts import in_points, sentence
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
        results,
        [[["Held out", measure], *([label, shown(score)] for label, score in scores.items())]],
        [estimates_chart(f"Held-out {measure} (%)", scores)],
        [note for found in rounds for note in _notes(found, measure)],
        template="rounds",
        details=[(found.number, _links(found, output)) for found in rounds],
        verdict=_verdict(promotions, measure, best),
    )


def _verdict(promotions: list[Round], measure: str, best: Path) -> str:
    if not promotions:
        return "No model was shown to be better than the starting one, so none is promoted."
    last = promotions[-1]
    (experiment,) = [name for name, model in last.models.items() if model == last.promoted]
    label = last.models[experiment].label
    gain = in_points(last.against_start[experiment].change)
    return f"The best model is {label}, in {best}. Against {last.start.label}, its {measure} is {gain}."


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


def _notes(found: Round, measure: str) -> list[str]:
    imitated, corrected = found.turns[Treatment.IMITATE], found.turns[Treatment.CORRECT]
    notes = [f"Round {found.number} had {imitated:,} turns to imitate and {corrected:,} to correct."]
    if not imitated:
        notes.append("With no success to imitate, nothing was trained. Add easier tasks, or raise rollouts.samples.")
    elif not corrected:
        notes.append("With no hints, the default recipe is plain imitation. A judge or `_get_feedback` can write them.")
    for label, baseline, result in _comparisons(found):
        if result.change["value"] is None:
            notes.append(
                f"{label} could not be compared with {baseline}: no held-out turn has a grade. A judge gives more."
            )
        else:
            notes.append(sentence(result.verdict, label, baseline, measure, result.change))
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
