"""Count what becomes of each session, turn and token."""

from collections import Counter
from typing import Any

import numpy as np

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.batching.tree import tree_size
from rwx_lightning.reports.page import Table, counted
from rwx_lightning.routing.turns import Treatment, readable_length
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.paths import Segment


def logged_prompt_tokens(usage: Any) -> int | None:
    """Anthropic counts cached tokens apart from the input, and Langfuse gives a total."""
    if not isinstance(usage, dict):
        return None
    numbers = {key: value for key, value in usage.items() if isinstance(value, int)}
    cached = numbers.get("cache_read_input_tokens", 0) + numbers.get("cache_creation_input_tokens", 0)
    inputs = sum(value for key, value in numbers.items() if key == "input" or key.startswith("input_cache"))
    return numbers.get("prompt_tokens") or numbers.get("input_tokens", 0) + cached + inputs or None


class Tally:
    def __init__(self) -> None:
        self._turns, self._tokens, self._notes = Counter[str](), Counter[str](), Counter[str]()
        self.lengths: list[int] = []
        self._against_log: list[float] = []

    def add(self, session: Session, segments: list[Segment]) -> None:
        turns = [turn for segment in segments for turn in segment.turns]
        for turn in turns:
            kind, message = Treatment.CORRECT if turn.teacher else Treatment.IMITATE, session.messages[turn.index]
            self._turns[kind] += 1
            self._tokens[kind] += len(turn.targets)
            self._notes["trained turns with no recorded reasoning"] += not message.reasoning_content
            if logged := logged_prompt_tokens(getattr(message, "usage", None)):
                self._against_log.append(len(turn.context) / logged)
        is_turn = [message.role == "assistant" for message in session.messages]
        self._turns[Treatment.CONTEXT] += sum(is_turn) - len(turns)
        self._tokens["all"] += sum(tree_size([turn.student for turn in segment.turns]) + 1 for segment in segments)
        self._notes["turns after an image or other part that is not text"] += sum(is_turn[readable_length(session) :])
        self.lengths.append(max(turn.student.stop for turn in turns))

    def tables(self, data: SessionDataModule) -> list[Table]:
        report, tokens = data.report, self._tokens
        targets = tokens[Treatment.IMITATE] + tokens[Treatment.CORRECT]
        tokens[Treatment.CONTEXT] = max(0, tokens["all"] - targets)
        sessions = {"kept": len(self.lengths)} | {f"dropped: {why}": n for why, n in report.sessions_left_out.items()}
        sessions |= {"of those kept, held out": len(data.val_sessions)} if self.lengths else {}
        notes = {
            f"turns past the length limit of {data.max_length:,}": report.turn_notes.get("past the length limit", 0)
        }
        notes |= {f"turns with {note}": n for note, n in report.turn_notes.items() if not note.startswith("past")}
        tables = [
            counted("Sessions", sessions),
            [
                ["Treatment", "turns", "tokens"],
                *([kind, f"{self._turns[kind]:,}", f"{tokens[kind]:,}"] for kind in Treatment),
                ["KL share of the targets", "", f"{tokens[Treatment.CORRECT] / max(1, targets):.1%}"],
            ],
            counted("Turns", notes | self._notes),
            counted("Log", report.reading),
        ]
        lengths = [["Lengths", "median", "95th percentile", "most"]]
        for name, values, form in (
            ("tokens in a session", self.lengths, ",.0f"),
            (f"rendered over logged prompt tokens ({len(self._against_log):,} turns)", self._against_log, ".2f"),
        ):
            lengths += [[name, *(format(x, form) for x in np.percentile(values, [50, 95, 100]))]] if values else []
        return tables + [lengths] * bool(self.lengths)

    def advice(self) -> list[str]:
        if self._against_log and not 0.8 < (ratio := np.median(self._against_log)) < 1.25:
            return [
                f"Prompts are {ratio:.2f} times as long as the log says. Beyond a difference of tokenizers, the model "
                "saw something else: look for missing tool schemas (data.tools), another prompt or another template."
            ]
        return []
