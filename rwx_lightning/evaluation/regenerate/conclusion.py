"""The verdict on regenerated turns, and what to do next."""

from rwx_lightning.evaluation.regenerate.cases import UNFLAGGED
from rwx_lightning.evaluation.regenerate.comparison import ALL_FLAGGED
from rwx_lightning.reports.verdicts import Conclusion, Difference, Overall, overall, sentence, verdict_on
from rwx_lightning.sessions.schema import Json
from rwx_lightning.settings.evaluation import EvaluateSettings

# If more of either side's replies are cut off, the comparison is one of their lengths.
_MAX_CUT_OFF = 0.2

_NEXT_FOR_MODELS = {
    "better": "Confirm it on fresh tasks, with task=rollouts.",
    "worse": "Keep the baseline, and read the replies in the report to see what went wrong.",
    "mixed": "Read the replies in generations.jsonl, and let task=rollouts decide on fresh tasks.",
    "unclear": "Compare on more flagged turns: four times as many halve the interval.",
}
_NEXT_FOR_HINTS = {
    "better": "Train on these sessions, with +experiment=opsd.",
    "worse": "Do not train on these hints yet: task=hints finds the harmful ones.",
    "unclear": "Test more flagged turns, or see what each hint does with task=hints.",
}


def conclude(results: Json, settings: EvaluateSettings) -> tuple[Overall, Conclusion]:
    """`results` is for results.json."""
    verdict, conclusion = _compared(results, settings)
    if results["held_out"] is False:
        conclusion = Conclusion(
            f"{conclusion.answer} But every flagged turn was trained on, so nothing here shows that it generalises.",
            "Compare on sessions that neither model trained on: data.val_fraction holds some out.",
            is_warning=True,
        )
    return verdict, conclusion


def _compared(results: Json, settings: EvaluateSettings) -> tuple[Overall, Conclusion]:
    """The verdict rests on right actions, since doing nothing also avoids a mistake."""
    if obstacle := _obstacle(results, settings):
        return "unclear", obstacle

    turns = results["by_evidence"][ALL_FLAGGED]["right_action"]["turns"]
    title = f"share of right actions on {turns:,} flagged turns"
    differences = [_difference(results, ALL_FLAGGED, "right_action", title)]
    if "schema_error" in results["by_evidence"].get(UNFLAGGED, {}):  # A model may swap old mistakes for new ones.
        new_errors = _difference(results, UNFLAGGED, "schema_error", "share of schema errors on unflagged turns")
        if new_errors.verdict == "worse":
            differences.append(new_errors)
    verdict = overall(differences)

    model = settings.model.name or "The model"
    baseline = settings.regenerate.baseline
    if not baseline:
        return verdict, Conclusion(sentence(f"With hints, {model}", "without", differences), _NEXT_FOR_HINTS[verdict])
    return verdict, Conclusion(sentence(model, baseline, differences), _NEXT_FOR_MODELS[verdict])


def _obstacle(results: Json, settings: EvaluateSettings) -> Conclusion | None:
    """Why there can be no verdict, if that is so."""
    flagged = results["by_evidence"].get(ALL_FLAGGED, {})
    if "right_action" not in flagged:
        fix = "Set a judge, which grades every mistake but a schema error."
        if settings.judge.base_url or not flagged:
            fix = "Mend the cause that the notes give, and run again."
        return Conclusion("There is no verdict: no flagged turn has a grade on both sides.", fix, is_warning=True)

    cut_off = {condition: flagged["cut_off"][condition]["value"] for condition in results["conditions"]}
    if max(cut_off.values()) > _MAX_CUT_OFF:
        shares = " and ".join(f"{share:.0%} ({condition})" for condition, share in cut_off.items())
        return Conclusion(
            f"There is no verdict: the limit on tokens cut off {shares} of the replies to flagged turns.",
            "Raise regenerate.max_new_tokens, and generate again.",
            is_warning=True,
        )
    return None


def _difference(results: Json, group: str, measure: str, title: str) -> Difference:
    figures = results["by_evidence"][group][measure]
    baseline_score, score = (figures[condition]["value"] for condition in results["conditions"])
    verdict = verdict_on(figures["change"], figures["changed_sessions"], lower_is_better=measure == "schema_error")
    return Difference(title, score, baseline_score, figures["change"], verdict)
