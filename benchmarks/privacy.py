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
    def at(place: str, otherwise: str) -> str:
        return text if where == place else otherwise

    call = {"id": "c", "type": "function", "function": {"name": "run", "arguments": at("arguments", "{}")}}
    messages = [
        {"role": "user", "content": at("user", "Go on.")},
        {"role": "assistant", "reasoning_content": at("reasoning", "Run it."), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": at("result", "Done.")},
        {"role": "assistant", "content": at("assistant", "It is done.")},
    ]
    return Session.model_validate({"id": "s", "messages": messages, "metadata": json.loads(at("metadata", "{}"))})


def measure(path: Path) -> dict[str, Any]:
    gate, total, dropped = Gate("drop"), Counter[str](), Counter[str]()
    for item in map(json.loads, path.read_bytes().splitlines()):
        text = item["text"].replace("¦", "")  # The mark keeps secret scanners off the made-up keys.
        total[item["kind"] or "clean"] += 1
        dropped[item["kind"] or "clean"] += isinstance(gate.check(as_session(text, item["where"])), Refused)
    return {
        "recall": (dropped.total() - dropped["clean"]) / (total.total() - total["clean"]),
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
    print(json.dumps(speed(arguments.path) if arguments.speed else measure(arguments.path)))
