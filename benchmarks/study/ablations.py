"""The same sessions with other hints, or with none."""

import json
import random
from pathlib import Path

from benchmarks.study.environment import Json

_LABELS = ("is_bad_turn", "hint", "faulty_span", "faulty_span_skip", "curation")


def _read(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def without_flags(path: Path) -> list[Json]:
    sessions = _read(path)
    for session in sessions:
        for message in session["messages"]:
            for label in _LABELS:
                message.pop(label, None)
    return sessions


def with_placebos(path: Path, seed: int) -> list[Json]:
    """The same turns and spans, each with the hint of another turn."""
    sessions = _read(path)
    hinted = [message for session in sessions for message in session["messages"] if message.get("hint")]
    hints = [message["hint"] for message in hinted]
    draw = random.Random(seed)
    for message in hinted:
        message["hint"] = draw.choice([hint for hint in hints if hint != message["hint"]])
    return sessions
