"""Who has opted out: by a session's own flag, or by a list of users."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.privacy.pseudonyms import Pseudonyms, is_pseudonym, key_file
from rwx_lightning.sessions.schema import Session

OPTED_OUT = "opted out"
NO_USER_ID = "no user id to check against the opt-out list"

_BETWEEN_CELLS = re.compile(
    r"[,;\t\n\[\]{}]"  # A table's delimiters and JSON's brackets
    r'|": ?|: '  # The end of a key in JSON or YAML
    r"|\s#"  # The start of a comment
    r"|(?m:^\s*- )"  # The start of an item in YAML
)
# A word of a column's heading, such as `opted_out_users`, `user_id` or `email`.
_HEADING = re.compile(r"(opted[ _]?out[ _]?)?(users?|e-?mails?)?[ _]?(ids?)?:?|date|reason", re.IGNORECASE)


def _read_users(path: Path) -> set[str]:
    """The ids in a file with one a line. In a table, JSON or YAML every cell counts, which can only drop more."""
    with blaming(f"opt_out_list: cannot read {path}", "name a UTF-8 file with a user id a line"):
        text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError(f"opt_out_list: {path} is not UTF-8 text; save it so, with a user id a line.")
    cells = [*text.splitlines(), *_BETWEEN_CELLS.split(text)]
    unquoted = {cell.strip().strip("\"'").strip() for cell in cells}
    users = {cell for cell in unquoted if re.search(r"\w", cell)}
    words = re.findall(r"[\w-]+", " ".join(users))
    if all(_HEADING.fullmatch(word) for word in words):
        raise InputError(
            f"opt_out_list: {path} names no user, as after a failed export; fill it, or leave the key out."
        )
    return users


def plain_user(user_id: str) -> str:
    """The form in which user ids are compared and hashed."""
    return user_id.strip().casefold()


class OptOuts:
    """Tells whether a session's user has opted out, even after pseudonymizing has hashed the user's id."""

    def __init__(self, listed: Path | None) -> None:
        self.users = None if listed is None else _read_users(listed)
        self._pseudonyms = Pseudonyms.existing()
        self._ids = {plain_user(user) for user in self.users or ()}
        if self._pseudonyms and self.users:
            spellings = self.users | self._ids
            self._ids |= {self._pseudonyms.of("user_id", spelling) for spelling in spellings}

    def reason(self, session: Session) -> str | None:
        """Why the session may not be used, or None if it may."""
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
        """A session that does not say which key hashed its ids is taken to have used this machine's."""
        if self._pseudonyms is None:
            return False
        local_key_id = self._pseudonyms.key_id
        session_key_id = (session.curation or {}).get("pseudonym_key", local_key_id)
        return session_key_id == local_key_id

    def flagged(self, sessions: Iterable[tuple[str, Session]]) -> Iterator[tuple[str, Session]]:
        """The sessions, with `opted_out` set on those of listed users, and on those that name no user to check."""
        has_session = False
        has_user = False
        for where, session in sessions:
            has_session = True
            if session.user_id:
                has_user = True
            if self.reason(session):
                session.opted_out = True
            yield where, session
        if has_session:
            self.require_users(has_user)

    def require_users(self, has_user: bool) -> None:
        """Refuse a list if no session had a user id to check against it."""
        if self.users is not None and not has_user:
            raise InputError(
                "opt_out_list: no session has a user id, so the list cannot be honoured; add `user_id` to them."
            )
