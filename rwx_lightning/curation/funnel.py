"""The counts of a run of `curate`: how many sessions each stage dropped, why, and what the stages noted."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from rwx_lightning.curation.failure_groups import FailureGroups
from rwx_lightning.curation.pipeline import FLAGGED_WITH_HINT, FLAGGED_WITHOUT_HINT, Curated
from rwx_lightning.curation.rules import Rule, matched, span_not_found
from rwx_lightning.reports.page import Table, counted

_SHORTEST_BAND = 500  # Sessions are counted in bands of length: under this many tokens, under twice as many, and so on.

# The heading of each section of the notes, in the order of the tables.
_HEADINGS = {
    "kept": "Kept",
    "replaced": "Sessions with stand-ins for",
    "pool": "Pools",
    "error": "Failed or faulty calls",
    "rule": "Failures that each rule matched",
    "span": "Failed calls without the rule's span",
    "verdict": "Verdicts on the other failures",
    "feedback": "User feedback",
    "agreement": "Judge agreement",
    "check": "Checks for hindsight",
    "estimate": "Estimated use of judges",
    "": "Use of judges",  # The judges' own notes name no section.
}


@dataclass
class Band:
    """The sessions of about one length."""

    read: int = 0
    kept: int = 0


class Funnel:
    """Adds up what became of each session."""

    def __init__(self) -> None:
        self.read = 0
        self.kept = 0
        self.reasons: Counter[str] = Counter()
        self.bands: dict[int, Band] = defaultdict(Band)  # By the number of tokens that their sessions are under.
        self.failure_groups = FailureGroups()
        self.rules: list[Rule] = []  # Those of the user's file.
        self.stages: list[str] = []  # Those that ran.
        self._dropped_at: Counter[str | None] = Counter()  # By stage.
        self._notes: Counter[str] = Counter()

    def add(self, curated: Curated) -> None:
        doublings = (curated.tokens // _SHORTEST_BAND).bit_length()
        band = self.bands[_SHORTEST_BAND * 2**doublings]
        self.read += 1
        band.read += 1
        if curated.reason is None:
            self.kept += 1
            band.kept += 1
        else:
            self.reasons[curated.reason] += 1
            self._dropped_at[curated.stage] += 1
        self._notes.update(curated.notes)
        for failure in curated.failures:
            self.failure_groups.add(failure)

    def noted(self, name: str) -> int:
        return self._notes[name]

    def remove_hints(self, count: int) -> None:
        """Hint selection took the hints of so many turns, which stay flagged."""
        self._notes[FLAGGED_WITH_HINT] -= count
        self._notes[FLAGGED_WITHOUT_HINT] += count

    @property
    def has_hints(self) -> bool:
        return self._notes[FLAGGED_WITH_HINT] > 0

    def unmatched_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if not self._notes[matched(rule)]]

    def rules_with_lost_spans(self) -> list[Rule]:
        return [rule for rule in self.rules if self._notes[span_not_found(rule)]]

    def dropped_for(self, start: str) -> int:
        """How many sessions were dropped for a reason that starts so."""
        return sum(count for reason, count in self.reasons.items() if reason.startswith(start))

    def left_after_stages(self) -> dict[str, int]:
        left = self.read
        counts = {"read": left}
        for stage in self.stages:
            left -= self._dropped_at[stage]
            counts[f"after {stage}"] = left
        return counts

    def tables(self) -> list[Table]:
        counts_by_heading = {"Sessions": self.left_after_stages(), "Dropped": dict(self.reasons.most_common())}
        counts_by_heading |= {heading: {} for heading in _HEADINGS.values()}
        for name, count in sorted(self._notes.items()):
            section, _, row = name.rpartition("/")
            if count > 0:
                counts_by_heading[_HEADINGS[section]][row] = count
        return [counted(heading, counts) for heading, counts in counts_by_heading.items() if counts]
