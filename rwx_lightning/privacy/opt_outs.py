"""Who has opted out: by a session's own flag, or by a list of users."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.privacy.pseudonyms import Pseudonyms, is_pseudonym, key_file
from rwx_lightning.sessions.schema import Session

OPTED_OUT = "opted out"
NO_USER_ID = "no user id to check against the opt-out list"

_HEADING = re.compile(r"(opted[ _]?out[ _]?)?(users?|e-?mails?)?[ _]?(ids?)?:?|date|reason", re.IGNORECASE)


def _read_users(path: Path) -> set[str]:
    """An id a line. In a table, JSON or YAML every cell counts, which can only drop more."""
    with blaming(f"opt_out_list: cannot read {path}", "name a UTF-8 file with a user id a line"):
        text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError(f"opt_out_list: {path} is not UTF-8 text; save it so, with a user id a line.")
    cells = [*text.splitlines(), *re.split(r"""[,;\t\n\[\]{}]|": ?|: |\s#|(?m:^\s*- )""", text)]
    users = {cell.strip().strip("\"'").strip() for cell in cells}
    users = {user for user in users if re.search(r"\w", user)}
    if all(_HEADING.fullmatch(word) for user in users for word in re.findall(r"[\w-]+", user)):
        raise InputError(
            f"opt_out_list: {path} names no user, as after a failed export; fill it, or leave the key out."
        )
    return users


def plain_user(user_id: str) -> str:
    return user_id.strip().casefold()


class OptOuts:
    def __init__(self, listed: Path | None) -> None:
        self.users = None if listed is None else _read_users(listed)
        self._pseudonyms = Pseudonyms.existing()
        self._ids = set(map(plain_user, self.users or ()))
        if self._pseudonyms and self.users:
            self._ids |= {self._pseudonyms.of("user_id", user) for user in self.users | self._ids}

    def reason(self, session: Session) -> str | None:
        """Why the session may not be used, if it may not."""
        if session.opted_out or plain_user(session.user_id or "") in self._ids:
            return OPTED_OUT
        if self.users is None:
            return None
        if not session.user_id:
            return NO_USER_ID
        if is_pseudonym(session.user_id) and not self._has_key_of(session):
            raise InputError(
                f"opt_out_list: the user ids were hashed with a key that is not in {key_file()}; "
                "copy that file from where `curate` ran, or curate again."
            )
        return None

    def _has_key_of(self, session: Session) -> bool:
        if self._pseudonyms is None:
            return False
        return (session.curation or {}).get("pseudonym_key", self._pseudonyms.key_id) == self._pseudonyms.key_id

    def flagged(self, sessions: Iterable[tuple[str, Session]]) -> Iterator[tuple[str, Session]]:
        """The sessions, with `opted_out` set on those of listed users, and on those that may be."""
        has_user, count = False, 0
        for where, session in sessions:
            has_user |= bool(session.user_id)
            count += 1
            if self.reason(session):
                session.opted_out = True
            yield where, session
        if count:
            self.require_users(has_user)

    def require_users(self, has_user: bool) -> None:
        if self.users is not None and not has_user:
            raise InputError(
                "opt_out_list: no session has a user id, so the list cannot be honoured; add `user_id` to them."
            )
