"""The privacy stage's recall and false alarms on a labelled set, or its speed on sessions.

python -m benchmarks.privacy SET.jsonl
python -m benchmarks.privacy --speed SESSIONS.jsonl
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

from rwx_lightning.privacy.gate import Gate, Refused
from rwx_lightning.sessions.schema import Session


def as_session(text: str, where: str) -> Session:
    """A short, harmless session that has the text in the place named `where`."""
    harmless = {
        "user": "Go on.",
        "reasoning": "Run it.",
        "arguments": "{}",
        "result": "Done.",
        "assistant": "It is done.",
        "metadata": "{}",
    }
    texts = harmless | {where: text}
    call = {"id": "c", "type": "function", "function": {"name": "run", "arguments": texts["arguments"]}}
    messages = [
        {"role": "user", "content": texts["user"]},
        {"role": "assistant", "reasoning_content": texts["reasoning"], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": texts["result"]},
        {"role": "assistant", "content": texts["assistant"]},
    ]
    return Session.model_validate({"id": "s", "messages": messages, "metadata": json.loads(texts["metadata"])})


def measure(path: Path) -> dict[str, Any]:
    """The share of the personal snippets that is dropped, the share of the clean ones, and the count for each kind."""
    gate = Gate("drop")
    total: Counter[str] = Counter()
    dropped: Counter[str] = Counter()
    for line in path.read_bytes().splitlines():
        snippet = json.loads(line)
        kind = snippet["kind"] or "clean"
        text = snippet["text"].replace("¦", "")  # The mark keeps secret scanners off the made-up keys.
        total[kind] += 1
        if isinstance(gate.check(as_session(text, snippet["where"])), Refused):
            dropped[kind] += 1
    personal = total.total() - total["clean"]
    personal_dropped = dropped.total() - dropped["clean"]
    return {
        "recall": personal_dropped / personal,
        "clean_dropped": dropped["clean"] / total["clean"],
        "dropped": {kind: f"{dropped[kind]}/{count}" for kind, count in sorted(total.items())},
    }


def speed(path: Path) -> dict[str, int]:
    """Sessions for each second of CPU time, in each mode."""
    sessions = [Session.model_validate_json(line) for line in path.read_bytes().splitlines()]
    rates = {}
    for mode in ("drop", "pseudonymize"):
        gate = Gate(mode)
        start = time.process_time()
        for session in sessions:
            gate.check(session)
        rates[mode] = round(len(sessions) / (time.process_time() - start))
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    benchmark = speed if arguments.speed else measure
    print(json.dumps(benchmark(arguments.path)))
