"""What a run of `curate` came to, and what to do next."""

from rwx_lightning.command_line import CommandLine, override
from rwx_lightning.curation.advice import why_nothing_is_kept
from rwx_lightning.curation.dry_run import LEAST_CALLS, MOST_CALLS
from rwx_lightning.curation.funnel import Funnel
from rwx_lightning.curation.output import Output
from rwx_lightning.curation.pipeline import FLAGGED_WITH_HINT, FLAGGED_WITHOUT_HINT, JUDGE_FAILED, KEPT_SUCCESSES
from rwx_lightning.reports.verdicts import Conclusion
from rwx_lightning.settings.curation import CurateSettings


def conclusion_of(funnel: Funnel, settings: CurateSettings, output: Output) -> Conclusion:
    if not funnel.kept:
        return Conclusion(
            f"None of the {funnel.read:,} sessions was kept.", why_nothing_is_kept(funnel, settings), is_warning=True
        )
    if settings.dry_run:
        calls = f"{funnel.noted(LEAST_CALLS):,} to {funnel.noted(MOST_CALLS):,}"
        return Conclusion(
            f"A dry run: up to {funnel.kept:,} of {funnel.read:,} sessions would be kept, for {calls} calls to a "
            "judge. No judge was asked, and nothing was written.",
            "Run it again without dry_run.",
        )

    successes = funnel.noted(KEPT_SUCCESSES)
    hinted = funnel.noted(FLAGGED_WITH_HINT)
    flagged = hinted + funnel.noted(FLAGGED_WITHOUT_HINT)
    answer = (
        f"Kept {funnel.kept:,} of {funnel.read:,} sessions. Successes to imitate: {successes:,}. "
        f"Flagged turns with a hint to learn from: {hinted:,} of {flagged:,}."
    )
    if funnel.reasons.total() > funnel.kept:
        ((reason, count),) = funnel.reasons.most_common(1)
        answer += f" Most sessions were dropped, {count:,} of them for this reason: {reason}."

    if unjudged := funnel.dropped_for(JUDGE_FAILED):
        return Conclusion(answer, f"Run it again for the sessions that a judge left unanswered: {unjudged:,}.")
    if not successes:
        return Conclusion(answer, "Add sessions that succeeded, since training needs some to imitate.", is_warning=True)
    experiment = "opsd" if hinted else "rft"  # With no hints, they train alike.
    training = CommandLine("train", (f"+experiment={experiment}", override("data.path", output.kept)))
    return Conclusion(answer, str(training))
