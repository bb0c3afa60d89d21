"""What `curate` writes. A run that fails, or keeps nothing, leaves an earlier one's files as they are."""

import json
from collections.abc import Iterable
from pathlib import Path

from rwx_lightning.curation.pipeline import Curated
from rwx_lightning.curation.report import Funnel
from rwx_lightning.errors import InputError
from rwx_lightning.files import new_file
from rwx_lightning.privacy.dropped import DROPPED, dropped_row
from rwx_lightning.settings.curation import CurateSettings


def _count_lines(path: Path) -> int:
    if not path.is_file():
        return 0
    with path.open("rb") as file:
        return sum(1 for _ in file)


class Output:
    def __init__(self, settings: CurateSettings) -> None:
        self._settings, folder = settings, settings.output
        self.kept, self.dropped, self.report = folder / "sessions.jsonl", folder / DROPPED, folder / "report.html"
        self.files = [self.kept, self.dropped, self.report]
        self.own_folders = [folder / "judge_cache", folder / "hints"]

    def write(self, results: Iterable[Curated], funnel: Funnel) -> None:
        """`funnel` is filled as `results` are read."""
        if self.kept.exists() and not self.dropped.exists():
            raise InputError(f"output: {self.kept} exists, and `curate` did not write it; name another folder.")
        earlier = _count_lines(self.kept)
        with new_file(self.kept, "output") as kept, new_file(self.dropped, "output") as dropped:
            for curated in results:
                if curated.line:
                    kept.write(curated.line.encode())
                else:
                    row = dropped_row(curated.id, curated.reason or "", curated.pseudonym)
                    dropped.write(json.dumps(row).encode() + b"\n")
            if earlier and not funnel.kept:
                raise InputError(f"{funnel.why_nothing_is_kept(self._settings)} {self.kept} is as it was.")
            if funnel.kept < earlier and funnel.unanswered:
                raise InputError(
                    f"judge: {funnel.unanswered:,} sessions got no answer, so {self.kept} is as it was, with more "
                    "sessions than this run kept; run again, or name a new output."
                )
