"""The privacy stage as training runs it: once, so a session that `curate` cleared passes as it is."""

from rwx_lightning.errors import InputError
from rwx_lightning.privacy.gate import PERSONAL_DATA, Gate, Refused, was_cleared
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.training import DataSettings

HOLDS_PERSONAL_DATA = f"with {PERSONAL_DATA}"
CHOICES = (
    "privacy=pseudonymize trains on them with stand-ins, privacy=none trains on them as they are, "
    "and not_personal=[VALUE] lets a harmless value pass"
)


class TrainingGate:
    def __init__(self, settings: DataSettings) -> None:
        self._gate = None if settings.privacy == "none" else Gate(settings.privacy, None, settings.not_personal)

    def cleared(self, session: Session) -> Session | None:
        """The session, with any stand-ins, or None if it must be dropped."""
        if self._gate is None or was_cleared(session):
            return session
        checked = self._gate.check(session)
        return None if isinstance(checked, Refused) else checked.session


def require_most_kept(kept: int, dropped: int) -> None:
    if dropped > kept:
        raise InputError(f"privacy: {dropped:,} of {kept + dropped:,} sessions hold {PERSONAL_DATA}; {CHOICES}.")
