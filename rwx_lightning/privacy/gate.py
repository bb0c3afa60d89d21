"""The one way by which a session may reach a judge, a remote model or the training data."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic_core import to_json

from rwx_lightning.privacy.opt_outs import OptOuts, plain_user
from rwx_lightning.privacy.pseudonyms import Pseudonyms
from rwx_lightning.privacy.scan import scan, scan_text
from rwx_lightning.privacy.stand_ins import pseudonymized
from rwx_lightning.sessions.schema import Session

PERSONAL_DATA = "personal data"


@dataclass(frozen=True)
class Cleared:
    """A session that has passed. Judges take nothing else."""

    session: Session
    replaced: tuple[str, ...] = ()  # The kinds of data that stand-ins replaced.


@dataclass(frozen=True)
class Refused:
    reason: str  # Names kinds, never values.


def holds_personal_data(text: str) -> bool:
    return bool(scan_text(text))


def _digest(session: Session) -> str:
    """Of all that the student is shown or trained on."""
    said = [
        (m.content, m.reasoning_content, m.name, [call.function for call in m.tool_calls or []])
        for m in session.messages
    ]
    return hashlib.blake2b(to_json([session.tools, said]), digest_size=8).hexdigest()


def mark_cleared(session: Session) -> None:
    """So that training does not take its stand-ins for personal data. The mark holds only for this very text."""
    session.curation = (session.curation or {}) | {"cleared": _digest(session)}


def was_cleared(session: Session) -> bool:
    mark = (session.curation or {}).get("cleared")
    return mark is not None and mark == _digest(session)


class Gate:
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
        reason = self.opt_outs.reason(session)
        return Refused(reason) if reason else None

    def check(self, session: Session) -> Cleared | Refused:
        if refused := self.opt_out(session):
            return refused
        fields = session.model_dump(exclude_unset=True)
        in_prompt, in_rest = (
            {value: kind for value, kind in found.items() if value.casefold() not in self._not_personal}
            for found in scan(fields, self._name_model)
        )
        if not (kinds := tuple(sorted({*in_prompt.values(), *in_rest.values()} - {"name"}))):
            return Cleared(session)
        changed = pseudonymized(fields, in_prompt, in_rest, session.id) if self._pseudonyms else None
        if changed is None or self._pseudonyms is None:
            return Refused(f"{PERSONAL_DATA}: {', '.join(kinds)}")
        # These must stay the same, or distinct, across sessions too.
        for field in ("id", "user_id", "group"):
            if getattr(changed, field) != fields.get(field):
                value = plain_user(fields[field]) if field == "user_id" else fields[field]
                setattr(changed, field, self._pseudonyms.of(field, value))
                changed.curation = (changed.curation or {}) | {"pseudonym_key": self._pseudonyms.key_id}
        return Cleared(changed, kinds)
