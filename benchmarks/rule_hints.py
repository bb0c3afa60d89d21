"""Count the failures that `curate` hints with no judge: `python -m benchmarks.rule_hints WORKLOAD.jsonl...`.

The workloads' own flags and hints are removed first. Each is curated with no rules file, and with rule_hints.yaml.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.reading import RESULTS, timed
from rwx_lightning.logs.reader import Reader
from rwx_lightning.sessions.schema import Message

RULES = Path(__file__).with_suffix(".yaml")


def write_unlabelled(workloads: list[Path], path: Path) -> None:
    with path.open("w") as file:
        for workload in workloads:
            for session in map(json.loads, workload.read_bytes().splitlines()):
                for message in session["messages"]:
                    message.pop("is_bad_turn", None)
                    message.pop("hint", None)
                file.write(json.dumps(session) + "\n")


def _failed_turns(path: Path) -> Iterator[Message]:
    """The turn of each failed call."""
    for _, session in Reader(path):
        for turn, _, result in session.results():
            if result.is_error:
                yield session.messages[turn]


def counts(curated: Path) -> dict[str, int]:
    counted: Counter[str] = Counter()
    for turn in _failed_turns(curated):
        counted["failures"] += 1
        if turn.is_bad_turn:
            counted["flagged"] += 1
        if turn.hint and turn.faulty_span and turn.curation:
            counted["hinted"] += 1
            counted[f"hinted: {turn.curation[0]['kind']}"] += 1
    return dict(sorted(counted.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path, nargs="+")
    workloads = parser.parse_args().workloads
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        write_unlabelled(workloads, log)
        # The default would drop the sessions for their made-up customers' addresses.
        command = ["-m", "rwx_lightning.curate", f"input={log}", f"output={folder}/out", "privacy=pseudonymize"]
        for name, options in {"no rules file": [], "ten rules": [f"rules={RULES}"]}.items():
            timed(*command, *options)
            results[name] = counts(Path(folder, "out/sessions.jsonl"))
            print(name, results[name], flush=True)
    (RESULTS / "rule_hints.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
