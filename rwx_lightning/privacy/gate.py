"""The one way by which a session may reach a judge, a remote model or the training data."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic_core import to_json

from rwx_lightning.privacy.kinds import NAME, Findings
from rwx_lightning.privacy.opt_outs import OptOuts, plain_user
from rwx_lightning.privacy.pseudonyms import Pseudonyms
from rwx_lightning.privacy.scan import scan, scan_text
from rwx_lightning.privacy.stand_ins.pseudonymizing import pseudonymized
from rwx_lightning.sessions.schema import Json, Session

PERSONAL_DATA = "personal data"


@dataclass(frozen=True)
class Cleared:
    """A session that has passed the gate. Judges take nothing else."""

    session: Session
    replaced: tuple[str, ...] = ()  # The kinds of data that stand-ins replaced.


@dataclass(frozen=True)
class Refused:
    """Why a session may not be used. The reason names kinds of data, and never a value."""

    reason: str


class Gate:
    """Refuses the sessions that opted out, and refuses or disguises those that hold personal data."""

    def __init__(
        self,
        mode: Literal["drop", "pseudonymize"],
        opt_out_list: Path | None = None,
        not_personal: Sequence[str] = (),
        name_model: str | None = None,
    ) -> None:
        self._not_personal = {value.casefold() for value in not_personal}
        self._pseudonyms = Pseudonyms.made_if_needed() if mode == "pseudonymize" else None
        self._name_model = name_model
        self.opt_outs = OptOuts(opt_out_list)

    def opt_out(self, session: Session) -> Refused | None:
        """The first half of `check`, for a session whose text need not be scanned."""
        if reason := self.opt_outs.reason(session):
            return Refused(reason)
        return None

    def check(self, session: Session) -> Cleared | Refused:
        if refused := self.opt_out(session):
            return refused

        fields = session.model_dump(exclude_unset=True)
        scanned = scan(fields, self._name_model)
        in_prompt = self._without_harmless(scanned.in_prompt)
        in_rest = self._without_harmless(scanned.in_rest)
        personal_kinds = sorted({*in_prompt.values(), *in_rest.values()} - {NAME})
        if not personal_kinds:
            return Cleared(session)

        if self._pseudonyms:
            replaced_kinds: set[str] = set()
            disguised = pseudonymized(fields, in_prompt, in_rest, session.id, replaced_kinds)
            if disguised is not None:
                _hash_personal_ids(disguised, fields, self._pseudonyms)
                return Cleared(disguised, tuple(sorted(replaced_kinds)))
        return Refused(f"{PERSONAL_DATA}: {', '.join(personal_kinds)}")

    def _without_harmless(self, findings: Findings) -> Findings:
        return {value: kind for value, kind in findings.items() if value.casefold() not in self._not_personal}


def _hash_personal_ids(disguised: Session, original: Json, pseudonyms: Pseudonyms) -> None:
    """Stand-ins differ from session to session, but an id must not. So an id that got one gets a keyed hash instead."""
    for field in ("id", "user_id", "group"):
        value = original.get(field)
        if value is None or value == getattr(disguised, field):
            continue
        if field == "user_id":
            value = plain_user(value)
        setattr(disguised, field, pseudonyms.of(field, value))
        disguised.curation = (disguised.curation or {}) | {"pseudonym_key": pseudonyms.key_id}


def holds_personal_data(text: str) -> bool:
    return bool(scan_text(text))


def mark_cleared(session: Session) -> None:
    """Mark a session, so that training does not take its stand-ins for personal data. Editing it voids the mark."""
    session.curation = (session.curation or {}) | {"cleared": _digest(session)}


def was_cleared(session: Session) -> bool:
    mark = (session.curation or {}).get("cleared")
    return mark is not None and mark == _digest(session)


def _digest(session: Session) -> str:
    """A hash of all that the student is shown or trained on."""
    said = []
    for message in session.messages:
        functions = [call.function for call in message.tool_calls or []]
        said.append((message.content, message.reasoning_content, message.name, functions))
    return hashlib.blake2b(to_json([session.tools, said]), digest_size=8).hexdigest()
