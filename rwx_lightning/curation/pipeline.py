"""One session through the stages, the cheap ones first. Each ends up kept, or dropped with a reason.

On the way, the stages count what they see in `notes`, under names of the form `section/row`. The funnel adds these up,
and shows each section as a table.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from rwx_lightning.curation import questions
from rwx_lightning.curation.artifacts import readable_artifacts
from rwx_lightning.curation.dry_run import estimated_use
from rwx_lightning.curation.failure_groups import Sighting, sighting
from rwx_lightning.curation.failures import Failure, failures_of
from rwx_lightning.curation.group_hints import GroupHints
from rwx_lightning.curation.labelling import Labeller
from rwx_lightning.curation.rules import matched, read_rules
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.judging.judges import Judges, in_order
from rwx_lightning.privacy.gate import Cleared, Gate, Refused, holds_personal_data, mark_cleared
from rwx_lightning.privacy.opt_outs import OPTED_OUT
from rwx_lightning.privacy.pseudonyms import Pseudonyms
from rwx_lightning.routing.turns import NO_OUTCOME
from rwx_lightning.sessions.follow_ups import user_spoke_again
from rwx_lightning.sessions.schema import Json, Outcome, Session
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.tool_calls.faults import OTHER, CheckedCall, Precedents, checked_calls

JUDGE_CACHE = "judge_cache"  # A folder in the output.
FLAGGED_WITH_HINT = "kept/turns flagged with a hint"
FLAGGED_WITHOUT_HINT = "kept/turns flagged without a hint"
KEPT_SUCCESSES = "kept/sessions: success"

# Two of the reasons for dropping a session. Each is followed by a colon and its details.
JUDGE_FAILED = "judge failed"
TOO_EASY = "too easy"

_CHARACTERS_PER_TOKEN = 4


class Curated(NamedTuple):
    """What became of one session. A kept session has a `line`, and a dropped one has a `stage` and a `reason`."""

    id: str
    tokens: int  # Estimated from its characters.
    notes: dict[str, int]
    line: str | None = None  # For sessions.jsonl.
    stage: str | None = None
    reason: str | None = None
    pseudonym: str | None = None  # Of the id of a session that opted out.
    failures: Sequence[Sighting] = ()  # Only of a kept session, since they hold its text.


class _DropError(Exception):
    """A stage drops the session. The message is the reason."""


class Pipeline:
    """The stages of curation, set up for one run or one shard."""

    def __init__(self, settings: CurateSettings, precedents: Precedents) -> None:
        self._settings = settings
        self._precedents = precedents
        self.rules = read_rules(settings.rules) if settings.rules else []
        self._group_hints = GroupHints(precedents)
        # With privacy=none the gate is still asked about opt-outs.
        gate_mode = "drop" if settings.privacy == "none" else settings.privacy
        self._gate = Gate(gate_mode, settings.opt_out_list, settings.not_personal, settings.name_model)
        self.opt_outs = self._gate.opt_outs
        self._pseudonyms = Pseudonyms.existing()
        self._judges = None
        if settings.judge.base_url and not settings.dry_run:
            self._judges = Judges(settings.judge, settings.output / JUDGE_CACHE)

    @property
    def stages(self) -> list[str]:
        """Those that run, in order."""
        stages = ["opt-outs", "privacy", "completeness", "screening", "outcome", "labelling"]
        if self._settings.privacy == "none":
            stages.remove("privacy")
        if not (self._judges and self._settings.stages.screening):
            stages.remove("screening")
        return stages

    def run(self, sessions: Iterable[tuple[str, Session]]) -> Iterator[Curated]:
        """The results, in the order of the sessions. Threads are used only for waiting on judges."""
        if self._judges:
            return in_order(self._curate, sessions, self._settings.judge.concurrency)
        return map(self._curate, sessions)

    def _curate(self, placed: tuple[str, Session]) -> Curated:
        where, session = placed
        notes: Counter[str] = Counter()
        tokens = sum(len(message.content or "") for message in session.messages) // _CHARACTERS_PER_TOKEN
        try:
            stage = "opt-outs"
            if refused := self._gate.opt_out(session):
                raise _DropError(refused.reason)

            stage = "privacy"
            cleared = self._clear(session, notes)
            session = cleared.session

            stage = "completeness"
            _require_complete(session)

            stage = "screening"
            calls = list(checked_calls(session, self._precedents))
            failures = failures_of(session, calls, self.rules)
            has_feedback = self._screen(cleared, calls, failures, notes)

            stage = "outcome"
            self._settle_outcome(cleared, notes)

            stage = "labelling"
            self._label(cleared, calls, failures, has_feedback, notes)
        except _DropError as error:
            reason = str(error)
        except NoAnswerError as error:
            reason = f"{JUDGE_FAILED}: {error}"
        else:
            if self._settings.privacy != "none":
                mark_cleared(session)
            sightings = [sighting(session, failure) for failure in failures]
            return Curated(session.id, tokens, notes, line=session.line().decode(), failures=sightings)

        name = where if holds_personal_data(session.id) else session.id
        pseudonym = None
        if self._pseudonyms and reason == OPTED_OUT:
            pseudonym = self._pseudonyms.of("id", session.id)
        return Curated(name, tokens, notes, stage=stage, reason=reason, pseudonym=pseudonym)

    def _clear(self, session: Session, notes: Counter[str]) -> Cleared:
        if self._settings.privacy == "none":  # The settings then allow no judge, so the session goes nowhere.
            return Cleared(session)
        checked = self._gate.check(session)
        if isinstance(checked, Refused):
            raise _DropError(checked.reason)
        notes.update(f"replaced/{kind}" for kind in checked.replaced)
        return checked

    def _screen(self, cleared: Cleared, calls: list[CheckedCall], failures: list[Failure], notes: Counter[str]) -> bool:
        """Drop a session that is too easy. Returns whether to look for the user's feedback in it."""
        session = cleared.session
        has_feedback = user_spoke_again(session)
        notes.update(f"error/{call.kind}" for call in calls if call.kind)
        notes.update(matched(failure.rule) for failure in failures if failure.rule)
        if self._settings.dry_run:
            to_judge = sum(failure.checked.kind == OTHER and not failure.is_settled_by_user for failure in failures)
            notes.update(estimated_use(cleared, to_judge, has_feedback, self._settings.stages))

        if self._judges and self._settings.stages.screening:
            (rating,) = self._judges.ask(questions.Screening, cleared, notes)
            if rating.difficulty < self._settings.min_difficulty:
                raise _DropError(f"{TOO_EASY}: difficulty {rating.difficulty}")
            label = rating.model_dump() | {"judge": self._judges.models(questions.Screening)}
            _label_session(session, "screening", label)
            if not (rating.follow_up or rating.dissatisfaction in ("medium", "high")):
                has_feedback = False

        if has_feedback and self._judges:
            notes["pool/user feedback"] += 1
        if any(call.faults or call.kind == OTHER for call in calls):
            notes["pool/tool errors"] += 1
        return has_feedback

    def _settle_outcome(self, cleared: Cleared, notes: Counter[str]) -> None:
        """The outcome is the log's, or else the judges', or else `default_outcome`."""
        session = cleared.session
        settings = self._settings
        if session.outcome is None and self._judges and settings.stages.outcome:
            self._judge_outcome(self._judges, cleared, notes)
        session.outcome = session.outcome or settings.default_outcome
        if session.outcome == "incomplete":
            raise _DropError("incomplete")
        would_be_judged = settings.dry_run and settings.stages.outcome
        if session.outcome is None and not would_be_judged:
            raise _DropError(NO_OUTCOME)

    def _judge_outcome(self, judges: Judges, cleared: Cleared, notes: Counter[str]) -> None:
        session = cleared.session
        answers = []
        if artifacts := readable_artifacts(session, self._settings.artifacts_dir):
            with suppress(NoAnswerError):  # The artifacts may be what failed the call, so it is tried without them.
                answers = judges.ask(questions.Outcome, cleared, notes, artifacts=artifacts)
        saw_artifacts = bool(answers)
        if not answers:
            answers = judges.ask(questions.Outcome, cleared, notes)

        votes = [answer.outcome for answer in answers]
        session.outcome = _worst(votes)
        agreement = "agree" if len(set(votes)) == 1 else "differ"
        notes[f"agreement/outcome: the two judges {agreement}"] += 1
        label = {
            "votes": votes,
            "evidence": [answer.reason for answer in answers],
            "saw_artifacts": saw_artifacts,
            "judge": judges.models(questions.Outcome),
        }
        _label_session(session, "outcome", label)

    def _label(
        self,
        cleared: Cleared,
        calls: list[CheckedCall],
        failures: list[Failure],
        has_feedback: bool,
        notes: Counter[str],
    ) -> None:
        stages = self._settings.stages
        labeller = Labeller(cleared, self._judges, self._group_hints, stages.hints, notes)
        if stages.tool_errors:
            labeller.tool_errors(calls, failures)
        if stages.feedback and has_feedback and self._judges:
            labeller.user_feedback()

        session = cleared.session
        notes[f"kept/sessions: {session.outcome or 'outcome to be judged'}"] += 1
        for message in session.messages:
            if message.is_bad_turn and message.hint:
                notes[FLAGGED_WITH_HINT] += 1
            elif message.is_bad_turn:
                notes[FLAGGED_WITHOUT_HINT] += 1


def _require_complete(session: Session) -> None:
    if session.outcome == "incomplete":
        raise _DropError("incomplete")
    if not any(message.role == "assistant" for message in session.messages):
        raise _DropError("no assistant turn")


def _worst(votes: list[Outcome]) -> Outcome:
    if "incomplete" in votes:
        return "incomplete"
    if "failure" in votes:
        return "failure"
    return "success"


def _label_session(session: Session, stage: str, label: Json) -> None:
    session.curation = (session.curation or {}) | {stage: label}
