"""Estimate how many calls and tokens the judges would need for a session."""

from rwx_lightning.curation import questions
from rwx_lightning.curation.grounding import MAX_WORDINGS
from rwx_lightning.judging.endpoint import estimated_tokens
from rwx_lightning.judging.quoting import transcript
from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.settings.curation import StageSettings

LEAST_CALLS = "estimate/calls, at least"
MOST_CALLS = "estimate/calls, at most"

_QUESTION_TOKENS = 500  # A question, its schema and a short answer.


def estimated_use(cleared: Cleared, failures: int, has_feedback: bool, stages: StageSettings) -> dict[str, int]:
    """The least and the most, as notes for the funnel. `failures` counts those that no rule settles.

    The most assumes that the session passes screening, that a complaint is blamed on one turn, and that no question has
    to be asked twice.
    """
    for_each_mistake = 1  # The check of its evidence.
    if stages.hints:
        for_each_mistake += 1 + MAX_WORDINGS  # One call writes the wordings, and one checks each.

    least = most = 0
    if stages.outcome and cleared.session.outcome is None:
        least += questions.Outcome.seats
        most += questions.Outcome.seats
    if stages.tool_errors:
        least += failures
        most += failures * (1 + for_each_mistake)
        if stages.hints:
            most += 2 * failures  # A group's wording may be written and checked first, in vain.
    if stages.feedback and has_feedback:
        least += 1
        most += 1 + questions.Blame.seats + for_each_mistake
    if stages.screening:
        least = 1  # Screening may drop the session before any other question.
        most += 1

    tokens_per_call = estimated_tokens(transcript(cleared)) + _QUESTION_TOKENS
    return {
        LEAST_CALLS: least,
        "estimate/tokens, at least": least * tokens_per_call,
        MOST_CALLS: most,
        "estimate/tokens, at most": most * tokens_per_call,
    }
