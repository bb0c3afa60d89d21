"""The privacy stage as training runs it. A session that `curate` has cleared is not checked a second time."""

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
    """Applies the `privacy` setting to the sessions that are about to be tokenized."""

    def __init__(self, settings: DataSettings) -> None:
        self._gate: Gate | None = None
        if settings.privacy != "none":
            self._gate = Gate(settings.privacy, not_personal=settings.not_personal)

    def cleared(self, session: Session) -> Session | None:
        """The session, with any stand-ins, or None if it must be dropped."""
        if self._gate is None or was_cleared(session):
            return session
        checked = self._gate.check(session)
        if isinstance(checked, Refused):
            return None
        return checked.session


def require_most_kept(kept: int, dropped: int) -> None:
    if dropped > kept:
        raise InputError(f"privacy: {dropped:,} of {kept + dropped:,} sessions hold {PERSONAL_DATA}; {CHOICES}.")
