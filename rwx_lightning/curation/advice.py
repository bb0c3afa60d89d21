"""What to tell the user after a run: what was skipped or dropped, and which setting would change that."""

from collections.abc import Iterator

from rwx_lightning.curation.funnel import Funnel
from rwx_lightning.curation.pipeline import JUDGE_FAILED, TOO_EASY
from rwx_lightning.privacy.gate import PERSONAL_DATA
from rwx_lightning.privacy.opt_outs import NO_USER_ID
from rwx_lightning.routing.turns import NO_OUTCOME
from rwx_lightning.settings.curation import CurateSettings


def advice(funnel: Funnel, settings: CurateSettings) -> Iterator[str]:
    if not settings.judge.base_url:
        yield (
            "judge=none skipped screening, judged outcomes, user feedback, and verdicts and hints for the failures "
            "that no rule covers. Set judge.base_url and judge.model to run them."
        )
    if settings.privacy == "none":
        yield "privacy=none: the output may hold personal data."
    if settings.privacy == "drop" and funnel.dropped_for(PERSONAL_DATA) > funnel.read / 2:
        yield "Most sessions were dropped for personal data. privacy=pseudonymize keeps them, with stand-ins."
    if funnel.dropped_for(NO_OUTCOME):
        yield "Sessions with no outcome were dropped. A judge or default_outcome would give them one."
    if funnel.dropped_for(JUDGE_FAILED):
        yield "Some sessions were set aside for want of an answer. Running again asks only what is missing."
    if settings.rules and not funnel.rules:
        yield f"{settings.rules}: no rule is filled in; give a line a hint, a span or a pardon."
    for rule in funnel.unmatched_rules():
        yield f"{settings.rules}:{rule.line}: this rule applied to no failure; check its tool and its error."
    for rule in funnel.rules_with_lost_spans():
        yield f"{settings.rules}:{rule.line}: some calls have no argument {rule.span!r}, and got no hint; check span."


def why_nothing_is_kept(funnel: Funnel, settings: CurateSettings) -> str:
    """An error message with the commonest reason. It starts with the setting that would keep those sessions."""
    ((reason, _),) = funnel.reasons.most_common(1)
    if reason.startswith(JUDGE_FAILED):
        return f"judge: no session was kept, as the {reason}; check the judge's settings, and run again."
    if reason.startswith(TOO_EASY):
        return "min_difficulty: no session was kept, as they are too easy; lower it to 1."
    if reason.startswith(NO_OUTCOME):
        return "default_outcome: no session was kept, as they have no outcome; set it, or set a judge."
    if reason.startswith(NO_USER_ID):
        return "opt_out_list: no session was kept, as they have no user id; add `user_id` to them."
    if reason.startswith(PERSONAL_DATA):
        fix = "name harmless values in not_personal"
        if settings.privacy == "drop":
            fix = f"set privacy=pseudonymize, or {fix}"
        return f"privacy: no session was kept, as they hold {reason}; {fix}."
    return f"input: no session was kept, most for this reason: {reason}."
