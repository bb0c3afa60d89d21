"""Build an experiment's table from its sessions. Each has a `user_id` and an `arm`, or `period: "pre"`."""

from collections import Counter, defaultdict
from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import read
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.judging.judges import Answer, Judges, in_order
from rwx_lightning.privacy.gate import Gate, Refused, holds_personal_data
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tool_calls.failures import NO_FAILURE_SEEN, counted_results


class Dissatisfaction(Answer):
    question = "dissatisfaction"
    reason: str
    probability: Annotated[float, Field(ge=0, le=1)]


def _field(session: Session, name: str) -> Any:
    metadata = getattr(session, "metadata", None)
    return getattr(session, name, metadata.get(name) if isinstance(metadata, dict) else None)


def table_of_sessions(settings: EvaluateSettings, notes: Counter[str]) -> pa.Table:
    judges = Judges(settings.judge, settings.output / "judge_cache") if settings.judge.base_url else None
    gate = Gate(settings.privacy, settings.opt_out_list, settings.not_personal)

    def judged(placed: tuple[str, Session]) -> tuple[str, Session, Any]:
        """Only a user who spoke again can have shown dissatisfaction."""
        roles, probability = [message.role for message in placed[1].messages], _field(placed[1], "dissatisfaction")
        if judges and probability is None and "assistant" in roles and "user" in roles[roles.index("assistant") :]:
            try:
                if isinstance(cleared := gate.check(placed[1]), Refused):
                    raise NoAnswerError(cleared.reason)
                probability = judges.ask(Dissatisfaction, cleared, Counter())[0].probability
            except NoAnswerError as error:
                probability = error
        return *placed, probability

    users, arms, unnamed = defaultdict[str, Counter[str]](Counter), dict[str, str](), set[str]()
    sessions = in_order(judged, read(settings), settings.judge.concurrency) if judges else map(judged, read(settings))
    can_tell_failures = bool(settings.error_pattern)
    for where, session, probability in sessions:
        arm, period = _field(session, "arm"), "pre_" if str(_field(session, "period")).lower() == "pre" else ""
        if not session.user_id or not (period or arm is not None):
            raise InputError(f'{where}: the session needs a `user_id`, and an `arm` or "period": "pre".')
        if gate.opt_out(session):
            unnamed.add(session.user_id)
        if not period and arms.setdefault(session.user_id, str(arm)) != str(arm):
            raise InputError(f"{where}: this user is in another arm in an earlier session; leave such users out.")
        statuses = [result.is_error for _, result in counted_results(session, settings.error_pattern)]
        can_tell_failures |= any(status is not None for status in statuses)
        sums: dict[str, float] = {"tool_calls": len(statuses), "tool_failures": statuses.count(True)}
        if isinstance(probability, NoAnswerError):
            notes[f"Sessions not judged: {probability}"] += 1
        elif probability is not None:
            if not (isinstance(probability, int | float) and 0 <= probability <= 1):
                raise InputError(f"{where}: dissatisfaction must be a probability, from 0 to 1.")
            sums |= {"dissatisfaction": probability, "judged_sessions": 1}
        users[session.user_id].update({period + name: value for name, value in sums.items()})
    if not can_tell_failures and any(sums["tool_calls"] for sums in users.values()):
        raise InputError(NO_FAILURE_SEEN)
    names = dict.fromkeys(name for sums in users.values() for name in sums)
    shown = [f"unnamed {n}" if user in unnamed or holds_personal_data(user) else user for n, user in enumerate(arms)]
    return pa.table(
        {"user": shown, "arm": list(arms.values())} | {n: [float(users[u][n]) for u in arms] for n in names}
    )
