"""What `curate` writes. A run that fails, or keeps nothing, leaves an earlier one's files as they are."""

from collections.abc import Iterable
from pathlib import Path

from pydantic_core import from_json

from rwx_lightning.curation.pipeline import JUDGE_FAILED, Curated
from rwx_lightning.curation.report import Funnel
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.files import new_file
from rwx_lightning.privacy.dropped import DROPPED, dropped_row, list_beside, opted_out_ids
from rwx_lightning.privacy.gate import holds_personal_data
from rwx_lightning.privacy.opt_outs import OPTED_OUT
from rwx_lightning.settings.curation import CurateSettings


def _ids_in(path: Path) -> set[str]:
    if not path.is_file():
        return set()
    with blaming(f"output: cannot read {path}", "remove it, or name another folder"), path.open("rb") as file:
        return {from_json(line)["id"] for line in file}


class Output:
    def __init__(self, settings: CurateSettings) -> None:
        self._settings, folder = settings, settings.output
        self.kept, self.dropped, self.report = folder / "sessions.jsonl", folder / DROPPED, folder / "report.html"
        self.files = [self.kept, self.dropped, self.report]
        self.own_folders = [folder / "judge_cache", folder / "hints"]

    def write(self, results: Iterable[Curated], funnel: Funnel, inputs: Iterable[Path]) -> None:
        """`funnel` is filled as `results` are read."""
        if self.kept.exists() and not self.dropped.exists():
            raise InputError(f"output: {self.kept} exists, and `curate` did not write it; name another folder.")
        earlier, would_lose = _ids_in(self.kept), 0
        with new_file(self.kept, "output") as kept, new_file(self.dropped, "output") as dropped:
            for curated in results:
                if curated.line:
                    kept.write(curated.line.encode())
                    continue
                reason = curated.reason or ""
                dropped.write(dropped_row(curated.id, reason, curated.pseudonym))
                would_lose += reason.startswith(JUDGE_FAILED) and curated.id in earlier
            for name in _left_out_by_convert(inputs):
                dropped.write(dropped_row(name, OPTED_OUT, None))
            if earlier and not funnel.kept:
                raise InputError(f"{funnel.why_nothing_is_kept(self._settings)} {self.kept} is as it was.")
            if would_lose:
                raise InputError(
                    f"judge: {would_lose:,} of the sessions in {self.kept} got no answer this time, so it is as it "
                    "was; run again, or name a new output."
                )


def _left_out_by_convert(inputs: Iterable[Path]) -> list[str]:
    lists = [path for path in map(list_beside, inputs) if path.is_file()]
    return sorted(name for path in lists for name in opted_out_ids(path) if not holds_personal_data(name))
