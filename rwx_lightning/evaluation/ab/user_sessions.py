"""Build an experiment's table from its sessions. Each has a `user_id`, and an `arm` or `period: "pre"`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

import pyarrow as pa
from pydantic import Field

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.ab.user_table import BEFORE
from rwx_lightning.evaluation.inputs import JUDGE_CACHE, read
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.judging.judges import Answer, Judges, in_order
from rwx_lightning.privacy.gate import Gate, Refused, holds_personal_data
from rwx_lightning.sessions.follow_ups import user_spoke_again
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tool_calls.failures import NO_FAILURE_SEEN, Patterns, counted_results


# A judge's answer to how likely it is that the user was dissatisfied. A docstring would change its JSON schema.
class Dissatisfaction(Answer):
    question = "dissatisfaction"
    reason: str
    probability: Annotated[float, Field(ge=0, le=1)]


class _Rated(NamedTuple):
    """A session, with the probability that its user was dissatisfied if the log or a judge gave one."""

    where: str
    session: Session
    dissatisfaction: Any = None  # A log may have anything here.
    why_not_judged: str | None = None


def table_of_sessions(settings: EvaluateSettings, not_judged: Counter[str]) -> pa.Table:
    """A row for each user in an arm. The sessions that a judge could not rate are counted in `not_judged` by reason."""
    judges = None
    if settings.judge.base_url:
        judges = Judges(settings.judge, settings.output / JUDGE_CACHE)
    gate = Gate(settings.gate_mode, settings.opt_out_list, settings.not_personal)
    users = _Users(gate, settings.error_pattern)
    for rated in _rated_sessions(settings, judges, gate):
        users.add(rated)
        if rated.why_not_judged is not None:
            not_judged[rated.why_not_judged] += 1
    return users.table()


def _rated_sessions(settings: EvaluateSettings, judges: Judges | None, gate: Gate) -> Iterator[_Rated]:
    sessions = read(settings, settings.only_input)
    rate = partial(_rated, judges, gate)
    if judges:
        return in_order(rate, sessions, settings.judge.concurrency)
    return map(rate, sessions)


def _rated(judges: Judges | None, gate: Gate, placed: tuple[str, Session]) -> _Rated:
    where, session = placed
    logged = _field(session, "dissatisfaction")
    # Only a user who spoke again can have shown dissatisfaction.
    if logged is not None or judges is None or not user_spoke_again(session):
        return _Rated(where, session, logged)
    cleared = gate.check(session)
    if isinstance(cleared, Refused):
        return _Rated(where, session, why_not_judged=cleared.reason)
    try:
        (answer,) = judges.ask(Dissatisfaction, cleared, Counter())
    except NoAnswerError as error:
        return _Rated(where, session, why_not_judged=str(error))
    return _Rated(where, session, answer.probability)


class _Users:
    """Adds up sessions by user, into the columns of the experiment's table."""

    def __init__(self, gate: Gate, error_patterns: Patterns) -> None:
        self._gate = gate
        self._error_patterns = error_patterns
        self._arms: dict[str, str] = {}
        self._sums: dict[str, Counter[str]] = defaultdict(Counter)  # By user, and then by column.
        self._opted_out: set[str] = set()
        self._can_tell_failures = bool(error_patterns)

    def add(self, rated: _Rated) -> None:
        user = rated.session.user_id
        arm = _field(rated.session, "arm")
        is_before = str(_field(rated.session, "period")).lower() == "pre"
        if not user or (arm is None and not is_before):
            raise InputError(f'{rated.where}: the session needs a `user_id`, and an `arm` or "period": "pre".')
        if self._gate.opt_out(rated.session):
            self._opted_out.add(user)
        if not is_before:
            first_arm = self._arms.setdefault(user, str(arm))
            if first_arm != str(arm):
                raise InputError(
                    f"{rated.where}: this user is in another arm in an earlier session; leave such users out."
                )
        prefix = BEFORE if is_before else ""
        self._sums[user].update({prefix + column: value for column, value in self._values(rated).items()})

    def _values(self, rated: _Rated) -> dict[str, float]:
        """What one session adds to each column."""
        statuses = [result.is_error for _, result in counted_results(rated.session, self._error_patterns)]
        if any(status is not None for status in statuses):
            self._can_tell_failures = True
        values: dict[str, float] = {"tool_calls": len(statuses), "tool_failures": statuses.count(True)}
        probability = rated.dissatisfaction
        if probability is None:
            return values
        if not (isinstance(probability, int | float) and 0 <= probability <= 1):
            raise InputError(f"{rated.where}: dissatisfaction must be a probability, from 0 to 1.")
        return values | {"dissatisfaction": probability, "judged_sessions": 1}

    def table(self) -> pa.Table:
        has_calls = any(sums["tool_calls"] for sums in self._sums.values())
        if has_calls and not self._can_tell_failures:
            raise InputError(NO_FAILURE_SEEN)
        columns: dict[str, list[Any]] = {
            "user": [self._name(user, row) for row, user in enumerate(self._arms)],
            "arm": list(self._arms.values()),
        }
        summed_columns = dict.fromkeys(column for sums in self._sums.values() for column in sums)
        for column in summed_columns:
            columns[column] = [float(self._sums[user][column]) for user in self._arms]
        return pa.table(columns)

    def _name(self, user: str, row: int) -> str:
        """The table is saved, so it names no user who opted out, or whose id is personal data."""
        if user in self._opted_out or holds_personal_data(user):
            return f"unnamed {row}"
        return user


def _field(session: Session, name: str) -> Any:
    """A field that the session format does not define. It may be on the session, or in its `metadata`."""
    if hasattr(session, name):
        return getattr(session, name)
    metadata = getattr(session, "metadata", None)
    if isinstance(metadata, dict):
        return metadata.get(name)
    return None
