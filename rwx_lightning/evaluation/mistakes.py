"""The turns to regenerate, and what is known of each one's mistake."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import read
from rwx_lightning.privacy.gate import Cleared, Gate, Refused
from rwx_lightning.routing.turns import readable_length
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.settings.evaluation import EvaluateSettings
from rwx_lightning.tool_calls.faults import CheckedCall, checked_calls

BY_RULE, TOOL_ERROR, FEEDBACK, UNFLAGGED = "schema error", "other tool error", "user feedback", "unflagged"


@dataclass(frozen=True, eq=False)
class Case:
    where: str
    cleared: Cleared
    turn: int
    kind: str  # Of evidence.
    faulty_calls: list[CheckedCall]
    reactions: list[int]  # The later messages that show the mistake: errors, or a complaint.

    @property
    def key(self) -> tuple[str, int]:
        return self.cleared.session.id, self.turn

    @property
    def hint(self) -> str | None:
        return self.cleared.session.messages[self.turn].hint


def _cases_of(where: str, cleared: Cleared) -> list[Case]:
    session, cases = cleared.session, []
    calls = list(checked_calls(session))
    for index, message in enumerate(session.messages[: readable_length(session)]):
        if message.role != "assistant" or message.weight == 0 or not index:
            continue
        own = [call for call in calls if call.turn == index and call.kind] if message.is_bad_turn else []
        label = next((label for label in message.curation or [] if "complaint" in label), {})
        if not message.is_bad_turn:
            kind, reactions = UNFLAGGED, []
        elif own and not label:
            kind = BY_RULE if all(call.faults for call in own) else TOOL_ERROR
            reactions = [call.result for call in own if call.result is not None]
        else:  # Unless it is known which message complains, the judge is shown all that may.
            later = [n for n in range(index, len(session.messages)) if session.messages[n].role == "user"]
            kind = f"{FEEDBACK}, {label['basis']}" if "basis" in label else FEEDBACK
            reactions = [label["complaint"]] if label.get("complaint") in later else later
        cases.append(Case(where, cleared, index, kind, own, reactions))
    return cases


def _trained_on(names: list[str], notes: list[str]) -> set[str]:
    fingerprints: set[str] = set()
    for name in names:
        folder = Path(name).expanduser()
        run = RunFolder(folder.parent if folder.name == "model" else folder)
        if run.trained_sessions.is_file():
            fingerprints |= set(run.trained_sessions.read_text().split())
        else:
            notes.append(f"{name} is not a run's folder, so what it was trained on could not be checked.")
    return fingerprints


def choose_cases(settings: EvaluateSettings, notes: list[str]) -> tuple[list[Case], bool | None]:
    """With whether they were held out from the training of the runs that are compared."""
    gate, baseline = Gate(settings.privacy, settings.opt_out_list, settings.not_personal), settings.regenerate.baseline
    is_sent = settings.judge.base_url or settings.server.base_url
    trained = _trained_on([baseline, settings.model.name or ""], notes) if baseline else set()
    draw, room, refused = random.Random(settings.seed), settings.regenerate.unflagged * bool(baseline), Counter[str]()
    flagged: dict[bool, list[Case]] = {True: [], False: []}  # By whether they were held out.
    unflagged: dict[bool, list[tuple[float, Case]]] = {True: [], False: []}
    for where, session in read(settings):
        if not (baseline or any(message.hint for message in session.messages)):
            continue
        is_held_out = session.fingerprint() not in trained
        cleared = gate.check(session) if is_sent else gate.opt_out(session) or Cleared(session)
        if isinstance(cleared, Refused):
            refused[cleared.reason.partition(":")[0]] += 1
            continue
        cases = _cases_of(where, cleared)
        flagged[is_held_out] += [case for case in cases if case.kind != UNFLAGGED and (baseline or case.hint)]
        drawn = unflagged[is_held_out] + [(draw.random(), case) for case in cases if case.kind == UNFLAGGED]
        unflagged[is_held_out] = sorted(drawn, key=lambda pair: pair[0])[:room]
    for reason, count in refused.items():
        notes.append(f"{count:,} sessions are left out: {reason}." + " See privacy=pseudonymize." * ("data" in reason))
    is_held_out = bool(flagged[True])
    if not flagged[is_held_out]:
        raise InputError(
            f"input: no flagged turn{'' if baseline else ' with a hint'} is left. {' '.join(notes)}".strip()
        )
    if not is_held_out:
        notes.append(
            "WARNING: every flagged turn was trained on, so these results do not show that the model generalises."
        )
    elif flagged[False]:
        notes.append(f"{len(flagged[False]):,} flagged turns are left out, as their sessions were trained on.")
    return flagged[is_held_out] + [case for _, case in unflagged[is_held_out]], is_held_out if trained else None
