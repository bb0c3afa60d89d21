"""What curation did: the funnel, retention by length, the judges' agreement, and the hints."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rwx_lightning.curation.pipeline import JUDGE_FAILED, STAGES, TOO_EASY, Curated
from rwx_lightning.logs.reader import Reader
from rwx_lightning.privacy.gate import PERSONAL_DATA
from rwx_lightning.privacy.opt_outs import NO_USER_ID
from rwx_lightning.reports.charts import Chart, bar_chart
from rwx_lightning.reports.page import Table, counted, write_page
from rwx_lightning.routing.turns import NO_OUTCOME
from rwx_lightning.sessions.schema import Json, Message
from rwx_lightning.settings.curation import CurateSettings

_MAX_SHOWN_TURNS = 2000
_SECTIONS = {
    "kept": "Kept",
    "replaced": "Sessions with stand-ins for",
    "pool": "Pools",
    "error": "Failed or faulty calls",
    "verdict": "Verdicts on the other failures",
    "feedback": "User feedback",
    "agreement": "Judge agreement",
    "check": "Checks for hindsight",
    "estimate": "Estimated use of judges",
    "": "Use of judges",
}


class Funnel:
    def __init__(self) -> None:
        self.reasons, self._stages, self._notes = Counter[str](), Counter[str | None](), Counter[str]()
        self._by_length = Counter[tuple[int, bool]]()

    def add(self, curated: Curated) -> None:
        self._stages[curated.stage] += 1
        self.reasons.update([curated.reason] if curated.reason else [])
        self._notes.update(curated.notes)
        self._by_length[(curated.tokens // 500).bit_length(), curated.reason is None] += 1

    def __len__(self) -> int:
        return self._stages.total()

    def _dropped_for(self, reason: str) -> int:
        return sum(count for given, count in self.reasons.items() if given.startswith(reason))

    @property
    def kept(self) -> int:
        return self._stages[None]

    def why_nothing_is_kept(self, settings: CurateSettings) -> str:
        """The commonest reason, after the setting that would keep those sessions."""
        reason, _ = self.reasons.most_common(1)[0]
        fixes = {
            JUDGE_FAILED: "judge: no session was kept, as the {reason}; check the judge's settings, and run again.",
            TOO_EASY: "min_difficulty: no session was kept, as they are too easy; lower it to 1.",
            NO_OUTCOME: "default_outcome: no session was kept, as they have no outcome; set it, or set a judge.",
            NO_USER_ID: "opt_out_list: no session was kept, as they have no user id; add `user_id` to them.",
            PERSONAL_DATA: "privacy: no session was kept, as they hold {reason}; "
            + ("set privacy=pseudonymize, or " if settings.privacy == "drop" else "")
            + "name harmless values in not_personal.",
        }
        other = "input: no session was kept, most for this reason: {reason}."
        return next((fix for start, fix in fixes.items() if reason.startswith(start)), other).format(reason=reason)

    @property
    def has_hints(self) -> bool:
        return self._notes["kept/turns flagged with a hint"] > 0

    def left_after(self) -> dict[str, int]:
        left = {"read": len(self)}
        for stage in STAGES:
            left[f"after {stage}"] = list(left.values())[-1] - self._stages[stage]
        return left

    def tables(self) -> list[Table]:
        sections: dict[str, dict[str, int]] = {section: {} for section in _SECTIONS}
        for name, count in sorted((+self._notes).items()):
            section, _, note = name.rpartition("/")
            sections[section][note] = count
        found = {"Sessions": self.left_after(), "Dropped": dict(self.reasons.most_common())}
        found |= {_SECTIONS[section]: counts for section, counts in sections.items()}
        return [counted(heading, counts) for heading, counts in found.items() if counts]

    def retention(self) -> Chart:
        shares = {}
        for size in sorted({size for size, _ in self._by_length}):
            kept, dropped = self._by_length[size, True], self._by_length[size, False]
            shares[f"under {500 * 2**size:,} tokens ({kept + dropped:,})"] = 100 * kept / (kept + dropped)
        return bar_chart("Kept, by estimated length (%)", shares, "{:.0f}")

    def advice(self, settings: CurateSettings) -> Iterator[str]:
        if not settings.judge.base_url:
            yield (
                "judge=none skipped screening, judged outcomes, user feedback, and verdicts and hints for the failures "
                "that no rule covers. Set judge.base_url and judge.model to run them."
            )
        if settings.privacy == "none":
            yield "privacy=none: the output may hold personal data."
        if settings.privacy == "drop" and self._dropped_for(PERSONAL_DATA) > len(self) / 2:
            yield "Most sessions were dropped for personal data. privacy=pseudonymize keeps them, with stand-ins."
        if self.reasons[NO_OUTCOME]:
            yield "Sessions with no outcome were dropped. A judge or default_outcome would give them one."
        if self._dropped_for(JUDGE_FAILED):
            yield "Some sessions were set aside for want of an answer. Running again asks only what is missing."


def _flagged_turns(path: Path) -> Iterator[Json]:
    for _, session in Reader(path):
        errors: dict[int, list[Message]] = defaultdict(list)
        for turn, _, result in session.results():
            if result.is_error:
                errors[turn].append(result)
        for index, message in enumerate(session.messages):
            if message.is_bad_turn:
                labels = message.curation or []
                cited = {number for label in labels for number in [*label.get("evidence", []), label.get("complaint")]}
                numbers = sorted(n for n in cited if isinstance(n, int) and 0 <= n < len(session.messages))
                others = [(number, session.messages[number]) for number in numbers]
                yield {"session": session.id, "index": index, "turn": message, "cited": others, "errors": errors[index]}


def write_report(settings: CurateSettings, funnel: Funnel) -> None:
    write_page(
        settings.output / "report.html",
        "curation",
        title=f"Curation of {settings.input.name}",
        advice=list(funnel.advice(settings)),
        tables=funnel.tables(),
        charts=[bar_chart("Sessions left", funnel.left_after(), "{:,.0f}"), funnel.retention()],
        turns=islice(_flagged_turns(settings.output / "sessions.jsonl"), _MAX_SHOWN_TURNS),
        most=_MAX_SHOWN_TURNS,
    )
