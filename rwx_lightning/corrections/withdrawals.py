"""Which of a project's sessions may no longer be used, since their users opted out after it was made."""

from collections.abc import Iterable
from pathlib import Path

from rwx_lightning.privacy.dropped import lists_in, opted_out_ids
from rwx_lightning.privacy.opt_outs import OPTED_OUT, OptOuts
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.review import ReviewSettings


class Withdrawals:
    """Knows who has opted out, from the settings and from the lists of dropped sessions.

    `sources` are the folders that the project's sessions came from, where `curate` may have run again since.
    """

    def __init__(self, settings: ReviewSettings, sources: Iterable[Path]) -> None:
        self._opt_outs = OptOuts(settings.opt_out_list)
        lists = []
        for folder in sources:
            lists += lists_in(folder)
        if settings.dropped:
            lists.append(settings.dropped)
        self._ids: set[str] = set()
        for path in lists:
            self._ids |= opted_out_ids(path)

    def reason(self, session: Session) -> str | None:
        """Why the session may not be used, or None if it may."""
        if session.id in self._ids:
            return OPTED_OUT
        return self._opt_outs.reason(session)
