"""One session through the stages, the cheap ones first. Each ends up kept, or dropped with a reason."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from rwx_lightning.curation import questions
from rwx_lightning.curation.artifacts import readable_artifacts
from rwx_lightning.curation.labelling import Labeller
from rwx_lightning.judging.endpoint import NoAnswerError, estimated_tokens
from rwx_lightning.judging.judges import Judges, in_order
from rwx_lightning.judging.quoting import transcript
from rwx_lightning.privacy.gate import Cleared, Gate, Refused, holds_personal_data, mark_cleared
from rwx_lightning.privacy.opt_outs import OPTED_OUT
from rwx_lightning.privacy.pseudonyms import Pseudonyms
from rwx_lightning.routing.turns import NO_OUTCOME
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.tool_calls.faults import OTHER, CheckedCall, Precedents, checked_calls

STAGES = ("opt-outs", "privacy", "screening", "outcome", "labelling")
JUDGE_FAILED, TOO_EASY = "judge failed", "too easy"
_PROMPT_TOKENS = 500  # A question, its schema and a short answer.


class Curated(NamedTuple):
    id: str
    tokens: int  # Estimated.
    notes: dict[str, int]
    line: str | None = None  # For sessions.jsonl, or else:
    stage: str | None = None
    reason: str | None = None
    pseudonym: str | None = None  # Of the id of a session that opted out.


class _DropError(Exception):
    pass


class Pipeline:
    def __init__(self, settings: CurateSettings, precedents: Precedents) -> None:
        self._settings, self._precedents = settings, precedents
        self._gate = Gate(
            "drop" if settings.privacy == "none" else settings.privacy,
            settings.opt_out_list,
            settings.not_personal,
            settings.name_model,
        )
        self.opt_outs = self._gate.opt_outs
        self._pseudonyms = Pseudonyms.existing()
        asks = settings.judge.base_url and not settings.dry_run
        self._judges = Judges(settings.judge, settings.output / "judge_cache") if asks else None

    def run(self, sessions: Iterable[tuple[str, Session]]) -> Iterator[Curated]:
        if self._judges:
            return in_order(self._curate, sessions, self._settings.judge.concurrency)
        return map(self._curate, sessions)

    def _curate(self, placed: tuple[str, Session]) -> Curated:
        (where, session), notes = placed, Counter[str]()
        tokens = sum(len(message.content or "") for message in session.messages) // 4
        try:
            stage = "opt-outs"
            if refused := self._gate.opt_out(session):
                raise _DropError(refused.reason)
            stage = "privacy"
            cleared = self._clear(session, notes)
            session = cleared.session
            stage = "screening"
            calls = list(checked_calls(session, self._precedents))
            has_feedback = self._screen(cleared, calls, notes)
            stage = "outcome"
            self._settle_outcome(cleared, notes)
            stage = "labelling"
            self._label(cleared, calls, has_feedback, notes)
        except (_DropError, NoAnswerError) as error:
            reason = f"{JUDGE_FAILED}: {error}" if isinstance(error, NoAnswerError) else str(error)
            name = where if holds_personal_data(session.id) else session.id
            pseudonym = self._pseudonyms.of("id", session.id) if self._pseudonyms and reason == OPTED_OUT else None
            return Curated(name, tokens, notes, None, stage, reason, pseudonym)
        if self._settings.privacy != "none":
            mark_cleared(session)
        return Curated(session.id, tokens, notes, session.line().decode())

    def _clear(self, session: Session, notes: Counter[str]) -> Cleared:
        # The settings refuse a judge without the privacy stage.
        checked = Cleared(session) if self._settings.privacy == "none" else self._gate.check(session)
        if isinstance(checked, Refused):
            raise _DropError(checked.reason)
        notes.update(f"replaced/{kind}" for kind in checked.replaced)
        return checked

    def _screen(self, cleared: Cleared, calls: list[CheckedCall], notes: Counter[str]) -> bool:
        """Returns whether the session is in the pool of user feedback."""
        session, settings = cleared.session, self._settings
        roles = [message.role for message in session.messages]
        if session.outcome == "incomplete" or "assistant" not in roles:
            raise _DropError("incomplete" if session.outcome == "incomplete" else "no assistant turn")
        has_feedback = "user" in roles[roles.index("assistant") :]
        notes.update(f"error/{call.kind}" for call in calls if call.kind)
        if settings.dry_run:
            self._estimate(cleared, calls, has_feedback, notes)
        if self._judges and settings.stages.screening:
            (rating,) = self._judges.ask(questions.Screening, cleared, notes)
            if rating.difficulty < settings.min_difficulty:
                raise _DropError(f"{TOO_EASY}: difficulty {rating.difficulty}")
            _note(session, screening=rating.model_dump() | {"judge": self._judges.models(questions.Screening)})
            has_feedback &= rating.follow_up or rating.dissatisfaction in ("medium", "high")
        notes["pool/user feedback"] += has_feedback and bool(self._judges)
        notes["pool/tool errors"] += any(call.faults or call.kind == OTHER for call in calls)
        return has_feedback

    def _settle_outcome(self, cleared: Cleared, notes: Counter[str]) -> None:
        session = cleared.session
        if session.outcome is None and self._judges and self._settings.stages.outcome:
            artifacts = readable_artifacts(session, self._settings.artifacts_dir)
            answers = []
            if artifacts:
                with suppress(NoAnswerError):
                    answers = self._judges.ask(questions.Outcome, cleared, notes, artifacts=artifacts)
            saw_artifacts, answers = bool(answers), answers or self._judges.ask(questions.Outcome, cleared, notes)
            votes = [answer.outcome for answer in answers]
            session.outcome = "incomplete" if "incomplete" in votes else "failure" if "failure" in votes else "success"
            notes[f"agreement/outcome: the two judges {'agree' if len(set(votes)) == 1 else 'differ'}"] += 1
            label = {
                "votes": votes,
                "evidence": [answer.reason for answer in answers],
                "saw_artifacts": saw_artifacts,
            }
            _note(session, outcome=label | {"judge": self._judges.models(questions.Outcome)})
        will_be_judged = self._settings.dry_run and self._settings.stages.outcome
        session.outcome = session.outcome or self._settings.default_outcome
        if session.outcome == "incomplete" or not (session.outcome or will_be_judged):
            raise _DropError(session.outcome or NO_OUTCOME)

    def _label(self, cleared: Cleared, calls: list[CheckedCall], has_feedback: bool, notes: Counter[str]) -> None:
        stages, session = self._settings.stages, cleared.session
        labeller = Labeller(cleared, self._judges, stages.hints, notes)
        if stages.tool_errors:
            labeller.tool_errors(calls)
        if stages.feedback and has_feedback and self._judges:
            labeller.user_feedback()
        flagged = [message for message in session.messages if message.is_bad_turn]
        notes[f"kept/sessions: {session.outcome or 'outcome to be judged'}"] += 1
        notes.update(f"kept/turns flagged {'with' if message.hint else 'without'} a hint" for message in flagged)

    def _estimate(self, cleared: Cleared, calls: list[CheckedCall], has_feedback: bool, notes: Counter[str]) -> None:
        """The most is with every session hard, one turn blamed for each complaint, and no answer asked for twice."""
        stages = self._settings.stages
        grounding = 1 + 4 * stages.hints
        outcome = 2 * (stages.outcome and cleared.session.outcome is None)
        failures = stages.tool_errors * sum(call.kind == OTHER for call in calls)
        feedback = stages.feedback and has_feedback
        least = 1 if stages.screening else outcome + failures + feedback
        most = stages.screening + outcome + failures * (1 + grounding) + feedback * (4 + grounding)
        size = estimated_tokens(transcript(cleared)) + _PROMPT_TOKENS
        for name, count in (("at least", least), ("at most", most)):
            notes.update({f"estimate/calls, {name}": count, f"estimate/tokens, {name}": count * size})


def _note(session: Session, **labels: object) -> None:
    session.curation = (session.curation or {}) | labels
