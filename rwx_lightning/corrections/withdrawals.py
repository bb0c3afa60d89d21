"""Which of a project's sessions may no longer be used, since their users opted out after it was made."""

from collections.abc import Iterable
from pathlib import Path

from rwx_lightning.privacy.dropped import lists_in, opted_out_ids
from rwx_lightning.privacy.opt_outs import OPTED_OUT, OptOuts
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.review import ReviewSettings


class Withdrawals:
    def __init__(self, settings: ReviewSettings, sources: Iterable[Path]) -> None:
        """`sources` is the folders that the project's sessions came from, where `curate` may have run again."""
        self._opt_outs = OptOuts(settings.opt_out_list)
        lists = [path for folder in sources for path in lists_in(folder)]
        self._ids = {name for path in filter(None, [*lists, settings.dropped]) for name in opted_out_ids(path)}

    def reason(self, session: Session) -> str | None:
        return OPTED_OUT if session.id in self._ids else self._opt_outs.reason(session)
