"""`task=hints`: run hint selection on the input, and report what the hints do."""

from collections.abc import Iterator

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import SESSIONS_FILE, read
from rwx_lightning.hints.selection import select_hints
from rwx_lightning.hints.selection_report import findings_of
from rwx_lightning.privacy.opt_outs import NO_USER_ID, OptOuts
from rwx_lightning.reports.findings import Findings
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import EvaluateSettings


def run(settings: EvaluateSettings) -> Findings:
    written = settings.output / SESSIONS_FILE
    selection = select_hints(
        lambda: _with_opt_outs_flagged(settings),
        source=settings.only_input,
        destination=written,
        model_settings=settings.model,
        limits=settings.hints,
        seed=settings.seed,
    )
    return findings_of(selection, written)


def _with_opt_outs_flagged(settings: EvaluateSettings) -> Iterator[tuple[str, Session]]:
    """The sessions of users on the opt-out list get `opted_out`, so that the file written back never trains on them."""
    opt_outs = OptOuts(settings.opt_out_list)
    for where, session in read(settings, settings.only_input):
        reason = opt_outs.reason(session)
        if reason == NO_USER_ID:
            raise InputError(f"{where}: the session has {NO_USER_ID}; add `user_id`, or run `curate` first.")
        if reason:
            session.opted_out = True
        yield where, session
