"""Count what becomes of each session, turn and token."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.batching.tree import tree_size
from rwx_lightning.previewing.kept import KeptSession
from rwx_lightning.previewing.recipe import REJECTED, Recipe
from rwx_lightning.reports.page import Table, counted
from rwx_lightning.routing.turns import Treatment, readable_length
from rwx_lightning.sessions.schema import Message
from rwx_lightning.tokenizing.segments import PAST_THE_LIMIT

_TOKENIZER_DIFFERENCE = 1.25  # A prompt within this factor of its logged length is put down to the tokenizers.


def _logged_prompt_tokens(usage: Any) -> int:
    """The length of a turn's prompt by its logged `usage`, or 0 if that does not say."""
    if not isinstance(usage, dict):
        return 0
    numbers = Counter({key: value for key, value in usage.items() if isinstance(value, int)})
    if numbers["prompt_tokens"]:  # OpenAI's is the whole prompt.
        return numbers["prompt_tokens"]
    # Anthropic and Langfuse count cached tokens apart from the input.
    anthropic = numbers["input_tokens"] + numbers["cache_read_input_tokens"] + numbers["cache_creation_input_tokens"]
    langfuse = sum(value for key, value in numbers.items() if key == "input" or key.startswith("input_cache"))
    return anthropic + langfuse


def _count_turns(messages: list[Message]) -> int:
    return sum(1 for message in messages if message.role == "assistant")


def _percentiles(values: Sequence[float], number_format: str) -> list[str]:
    return [format(value, number_format) for value in np.percentile(values, [50, 95, 100])]


class Tally:
    """Adds up the sessions that are kept, and lays the totals out as tables."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.lengths: list[int] = []  # Of each session, in tokens.
        self._turns: Counter[str] = Counter()  # By label, like the targets.
        self._targets: Counter[str] = Counter()
        self._untrained_sessions = 0
        self.trained_sessions = 0  # Those that are not held out, and have a target.
        self.trained_turns: Counter[str] = Counter()  # Of those sessions.
        self._all_tokens = 0
        self._notes: Counter[str] = Counter()
        self._rendered_over_logged: list[float] = []  # For each turn whose prompt's length is in the log.

    def add(self, kept: KeptSession) -> None:
        labels = [self._recipe.label(turn) for turn in kept.turns]
        if not labels:
            self._untrained_sessions += 1
        elif kept.is_trained_on:
            self.trained_sessions += 1
            self.trained_turns.update(labels)

        without_reasoning = 0
        for turn, label in zip(kept.turns, labels, strict=True):
            self._turns[label] += 1
            self._targets[label] += len(turn.targets)
            message = kept.message_of(turn)
            if not message.reasoning_content:
                without_reasoning += 1
            if logged := _logged_prompt_tokens(getattr(message, "usage", None)):
                self._rendered_over_logged.append(len(turn.context) / logged)
        session = kept.session
        in_messages = len(labels) - labels.count(REJECTED)  # A pair's rejected side is in a field of its own.
        self._turns[Treatment.CONTEXT] += _count_turns(session.messages) - in_messages - len(kept.lost)
        for segment in kept.segments:
            self._all_tokens += tree_size(segment.student_spans) + 1  # The last target is not in the tree.
        unreadable = session.messages[readable_length(session) :]
        self._notes["trained turns with no recorded reasoning"] += without_reasoning
        self._notes["turns after an image or other part that is not text"] += _count_turns(unreadable)
        self.lengths.append(kept.length)

    def tables(self, data: SessionDataModule) -> list[Table]:
        tables = [
            self._sessions_table(data),
            self._treatments_table(),
            self._turns_table(data),
            counted("Log", data.report.reading),
        ]
        if self.lengths:
            tables.append(self._lengths_table())
        return tables

    def advice(self) -> list[str]:
        if not self._rendered_over_logged:
            return []
        ratio = np.median(self._rendered_over_logged)
        if 1 / _TOKENIZER_DIFFERENCE < ratio < _TOKENIZER_DIFFERENCE:
            return []
        return [
            f"Prompts are {ratio:.2f} times as long as the log says. Beyond a difference of tokenizers, the model "
            "saw something else: look for missing tool schemas (data.tools), another prompt or another template."
        ]

    def _sessions_table(self, data: SessionDataModule) -> Table:
        counts = {"kept": len(self.lengths)}
        for reason, count in data.report.sessions_left_out.items():
            counts[f"dropped: {reason}"] = count
        if self.lengths:
            counts["of those kept, held out"] = len(data.val_sessions)
        if self._untrained_sessions:
            counts["of those kept, with nothing to train"] = self._untrained_sessions
        return counted(data.example_kind.heading, counts)

    def _treatments_table(self) -> Table:
        targets = self._targets.total()
        tokens = self._targets.copy()
        tokens[Treatment.CONTEXT] = max(0, self._all_tokens - targets)
        table = [["Treatment", "turns", "tokens"]]
        for label in (*self._recipe.labels, Treatment.CONTEXT):
            table.append([label, f"{self._turns[label]:,}", f"{tokens[label]:,}"])
        if Treatment.CORRECT in self._recipe.labels:
            kl_share = tokens[Treatment.CORRECT] / max(1, targets)
            table.append(["KL share of the targets", "", f"{kl_share:.1%}"])
        return table

    def _turns_table(self, data: SessionDataModule) -> Table:
        turn_notes = dict(data.report.turn_notes)
        counts = {f"turns past the length limit of {data.max_length:,}": turn_notes.pop(PAST_THE_LIMIT, 0)}
        for note, count in turn_notes.items():
            counts[f"turns with {note}"] = count
        return counted("Turns", counts | self._notes)

    def _lengths_table(self) -> Table:
        table = [
            ["Lengths", "median", "95th percentile", "most"],
            ["tokens in a session", *_percentiles(self.lengths, ",.0f")],
        ]
        if ratios := self._rendered_over_logged:
            name = f"rendered over logged prompt tokens ({len(ratios):,} turns)"
            table.append([name, *_percentiles(ratios, ".2f")])
        return table
