"""Count the failures of each input, and compare every other input with the first."""

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import read_allowed
from rwx_lightning.evaluation.tool_errors.report import findings_of
from rwx_lightning.evaluation.tool_errors.tally import Tally
from rwx_lightning.reports.findings import Findings
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tool_calls.failures import NO_FAILURE_SEEN


def run(settings: EvaluateSettings) -> Findings:
    tallies = {}
    for name, path in settings.inputs.items():
        tally = Tally(settings.error_pattern)
        for session in read_allowed(settings, path):
            tally.add(session)
        if tally.without_status and not tally.failures.count:
            raise InputError(f"error_pattern: no tool result in {path} has a status; say what an error looks like.")
        tallies[name] = tally

    # If no result of any set has a status, the logs may well report failures in a form that is not recognised.
    can_tell_failures = settings.error_pattern or any(tally.has_status for tally in tallies.values())
    has_calls = any(tally.failures.count for tally in tallies.values())
    if has_calls and not can_tell_failures:
        raise InputError(NO_FAILURE_SEEN)

    return findings_of(tallies, settings.inputs)
