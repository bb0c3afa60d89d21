"""The turns to regenerate, and what is known of each one's mistake."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import read
from rwx_lightning.privacy.gate import PERSONAL_DATA, Cleared, Gate, Refused
from rwx_lightning.routing.turns import readable_length
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.sessions.schema import Json, Message, Session
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tool_calls.faults import CheckedCall, checked_calls

# The kinds of evidence that a turn was a mistake. A case's kind may add a basis, as in "user feedback, stated".
SCHEMA_ERROR = "schema error"
TOOL_ERROR = "other tool error"
FEEDBACK = "user feedback"
UNFLAGGED = "unflagged"


@dataclass(frozen=True, eq=False)
class Case:
    """A recorded turn that is to be written again."""

    where: str  # The `FILE:LINE` of its session.
    cleared: Cleared
    turn: int
    kind: str  # Of evidence.
    faulty_calls: list[CheckedCall]
    reactions: list[int]  # The later messages that show the mistake: errors, or a complaint.

    @property
    def session(self) -> Session:
        return self.cleared.session

    @property
    def message(self) -> Message:
        return self.session.messages[self.turn]

    @property
    def hint(self) -> str | None:
        return self.message.hint


class Chosen(NamedTuple):
    """The cases of an evaluation."""

    cases: list[Case]
    is_held_out: bool | None  # Whether the compared runs trained on none of them. None if that is not known.


class _Drawn(NamedTuple):
    """An unflagged case in a lottery, which the lowest tickets win."""

    ticket: float
    case: Case


class _Pool:
    """All the flagged cases of some sessions, and a random sample of their unflagged ones."""

    def __init__(self, sample_size: int, draw: random.Random) -> None:
        self.flagged: list[Case] = []
        self._sample: list[_Drawn] = []
        self._sample_size = sample_size
        self._draw = draw

    def add(self, cases: list[Case]) -> None:
        for case in cases:
            if case.kind == UNFLAGGED:
                self._sample.append(_Drawn(self._draw.random(), case))
            else:
                self.flagged.append(case)
        self._sample.sort(key=lambda drawn: drawn.ticket)
        del self._sample[self._sample_size :]

    def cases(self) -> list[Case]:
        return self.flagged + [drawn.case for drawn in self._sample]


def choose_cases(settings: EvaluateSettings, notes: list[str]) -> Chosen:
    """The turns with hints or, to compare two models, the flagged turns and a sample of the others.

    Sessions that either model was trained on are used only if there are no others. What is left out goes in `notes`.
    """
    baseline = settings.regenerate.baseline
    gate = Gate(settings.gate_mode, settings.opt_out_list, settings.not_personal)
    trained_fingerprints: set[str] = set()
    if baseline:
        trained_fingerprints = _trained_on([baseline, settings.model.name or ""], notes)
    draw = random.Random(settings.seed)
    held_out = _Pool(settings.regenerate.unflagged, draw)
    trained = _Pool(settings.regenerate.unflagged, draw)
    refusals: Counter[str] = Counter()

    for where, session in read(settings, settings.only_input):
        if not (baseline or any(message.hint for message in session.messages)):
            continue
        pool = trained if session.fingerprint() in trained_fingerprints else held_out
        cleared = _cleared(session, gate, settings)
        if isinstance(cleared, Refused):
            reason, _, _ = cleared.reason.partition(":")
            refusals[reason] += 1
            continue
        cases = list(_cases_of(where, cleared))
        if not baseline:
            cases = [case for case in cases if case.hint and case.kind != UNFLAGGED]
        pool.add(cases)
    notes += [_refusal_note(reason, count) for reason, count in refusals.items()]

    if held_out.flagged:
        if trained.flagged:
            notes.append(f"{len(trained.flagged):,} flagged turns are left out, as their sessions were trained on.")
        return Chosen(held_out.cases(), is_held_out=True if trained_fingerprints else None)
    if trained.flagged:
        return Chosen(trained.cases(), is_held_out=False)
    wanted = "flagged turn" if baseline else "flagged turn with a hint"
    raise InputError(" ".join([f"input: no {wanted} is left.", *notes]))


def _trained_on(models: list[str], notes: list[str]) -> set[str]:
    """The fingerprints of the sessions that any of these models was trained on, as far as that is recorded."""
    fingerprints: set[str] = set()
    for name in models:
        recorded = RunFolder.of_model(name).all_trained_sessions()
        if recorded is None:
            notes.append(f"{name} is not a run's folder, so what it was trained on could not be checked.")
        else:
            fingerprints |= recorded
    return fingerprints


def _cleared(session: Session, gate: Gate, settings: EvaluateSettings) -> Cleared | Refused:
    """A session that goes to a judge or a server must pass the privacy stage. Opt-outs hold in any case."""
    if settings.judge.base_url or settings.server.base_url:
        return gate.check(session)
    return gate.opt_out(session) or Cleared(session)


def _refusal_note(reason: str, count: int) -> str:
    note = f"{count:,} sessions are left out: {reason}."
    if reason == PERSONAL_DATA:
        note += " See privacy=pseudonymize."
    return note


def _cases_of(where: str, cleared: Cleared) -> Iterator[Case]:
    """A case for each assistant turn that could be trained on. An opening greeting has no prompt, so it has no case."""
    session = cleared.session
    calls = list(checked_calls(session))
    for turn in range(1, readable_length(session)):
        message = session.messages[turn]
        if message.role != "assistant" or message.weight == 0:
            continue
        if not message.is_bad_turn:
            yield Case(where, cleared, turn, UNFLAGGED, faulty_calls=[], reactions=[])
            continue
        faulty_calls = [call for call in calls if call.turn == turn and call.kind]
        label = _feedback_label(message)
        if faulty_calls and not label:
            kind = SCHEMA_ERROR if all(call.faults for call in faulty_calls) else TOOL_ERROR
            reactions = [call.result for call in faulty_calls if call.result is not None]
        else:
            kind = FEEDBACK
            if "basis" in label:
                kind += f", {label['basis']}"
            reactions = _complaints(session, turn, label)
        yield Case(where, cleared, turn, kind, faulty_calls, reactions)


def _feedback_label(message: Message) -> Json:
    """The label with which `curate` blamed the turn for a complaint. It is empty if there is none."""
    for label in message.curation or []:
        if "complaint" in label:
            return label
    return {}


def _complaints(session: Session, turn: int, label: Json) -> list[int]:
    """The message that complains about the turn or, if the label does not name it, every message that may."""
    later = range(turn, len(session.messages))
    by_user = [index for index in later if session.messages[index].role == "user"]
    if label.get("complaint") in by_user:
        return [label["complaint"]]
    return by_user
