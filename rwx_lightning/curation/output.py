"""What `curate` writes. A run that fails, or keeps nothing, leaves an earlier one's files as they are."""

from collections.abc import Iterable
from pathlib import Path

from pydantic_core import from_json

from rwx_lightning.curation.advice import why_nothing_is_kept
from rwx_lightning.curation.funnel import Funnel
from rwx_lightning.curation.pipeline import JUDGE_CACHE, JUDGE_FAILED, Curated
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.files import new_file
from rwx_lightning.privacy.dropped import DROPPED, dropped_row, list_beside, opted_out_ids
from rwx_lightning.privacy.gate import holds_personal_data
from rwx_lightning.privacy.opt_outs import OPTED_OUT
from rwx_lightning.settings.curation import CurateSettings


class Output:
    """The output folder: where each of its files is, and the writing of the kept and the dropped sessions."""

    def __init__(self, settings: CurateSettings) -> None:
        self._settings = settings
        self.kept = settings.output / "sessions.jsonl"
        self.dropped = settings.output / DROPPED
        self.report = settings.output / "report.html"
        self.starter_rules = settings.output / "starter_rules.yaml"
        self.hints_folder = settings.output / "hints"
        self.files = [self.kept, self.dropped, self.report, self.starter_rules]
        self.folders = [settings.output / JUDGE_CACHE, self.hints_folder]

    def write(self, results: Iterable[Curated], funnel: Funnel, inputs: Iterable[Path]) -> None:
        """Write each session to one of the two files. Reading `results` must fill `funnel`."""
        if self.kept.exists() and not self.dropped.exists():
            raise InputError(f"output: {self.kept} exists, and `curate` did not write it; name another folder.")
        kept_earlier = _ids_in(self.kept)
        lost_to_failed_judges = 0
        with new_file(self.kept, "output") as kept, new_file(self.dropped, "output") as dropped:
            for curated in results:
                if curated.line:
                    kept.write(curated.line.encode())
                    continue
                assert curated.reason
                dropped.write(dropped_row(curated.id, curated.reason, curated.pseudonym))
                if curated.reason.startswith(JUDGE_FAILED) and curated.id in kept_earlier:
                    lost_to_failed_judges += 1
            for session_id in _left_out_by_convert(inputs):
                dropped.write(dropped_row(session_id, OPTED_OUT, None))

            # An error inside this block discards both new files.
            if kept_earlier and not funnel.kept:
                raise InputError(f"{why_nothing_is_kept(funnel, self._settings)} {self.kept} is as it was.")
            if lost_to_failed_judges:
                raise InputError(
                    f"judge: {lost_to_failed_judges:,} of the sessions in {self.kept} got no answer this time, so it "
                    "is as it was; run again, or name a new output."
                )


def _ids_in(path: Path) -> set[str]:
    if not path.is_file():
        return set()
    with blaming(f"output: cannot read {path}", "remove it, or name another folder"), path.open("rb") as file:
        return {from_json(line)["id"] for line in file}


def _left_out_by_convert(inputs: Iterable[Path]) -> list[str]:
    """The ids of the opted-out sessions that `convert` left out of the inputs, and listed beside them."""
    ids: list[str] = []
    for path in inputs:
        listing = list_beside(path)
        if listing.is_file():
            ids += opted_out_ids(listing)
    return sorted(session_id for session_id in ids if not holds_personal_data(session_id))
