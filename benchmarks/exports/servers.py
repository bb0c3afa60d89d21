"""Train Granite briefly, export it, and compare the greedy tool calls of two servers with those of the adapter.

python -m benchmarks.exports.servers --work FOLDER --llama-server PATH

Every reply comes from `evaluate task=regenerate`. The base's replies show whether the comparison can tell two models
apart. It needs the `gguf` package, and llama.cpp's server.
"""

import argparse
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from benchmarks.exports import granite_gguf
from benchmarks.exports.stages import RESULTS, json_lines, run, split_fixtures, train_briefly, write_sessions
from rwx_lightning import evaluate, export

MODEL = "ibm-granite/granite-4.0-350m"
_HOST = "127.0.0.1"

Replies = dict[str, Any]  # What was said, by session, turn and condition.


def has_a_flagged_call(session: dict[str, Any]) -> bool:
    return any(message.get("hint") and message.get("tool_calls") for message in session["messages"])


def replies_of(model: object, cases: Path, output: Path, *overrides: str) -> Replies:
    """Each flagged turn, written with and without its hint."""
    greedy = "regenerate.temperature=0", "regenerate.samples=1", "regenerate.max_new_tokens=64"
    given = "task=regenerate", f"input={cases}", f"output={output}", f"model.name={model}"
    run(evaluate, *given, *greedy, *overrides, unless=output / "report.html")
    replies = {}
    for line in json_lines(output / "generations.jsonl"):
        functions = [call["function"] for call in line["reply"].get("tool_calls", [])]
        calls = [[function["name"], json.loads(function["arguments"])] for function in functions]
        words = (line["reply"].get("content") or "").strip()
        replies[f"{line['session']}, turn {line['turn']}, {line['condition']}"] = {"calls": calls, "words": words}
    return replies


@contextmanager
def serving(command: list[object], log: Path) -> Iterator[str]:
    """Yields the address of a server on loopback, once it is ready."""
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://{_HOST}:{port}"
    arguments = [*map(str, command), "--host", _HOST, "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(arguments, stdout=output, stderr=output) as server:
        try:
            while not is_ready(address):
                if server.poll() is not None:
                    raise SystemExit(f"The server stopped; see {log}.")
                time.sleep(1)
            yield address
        finally:
            server.terminate()


def is_ready(address: str) -> bool:
    with suppress(OSError), urlopen(f"{address}/health", timeout=10):
        return True
    return False


def served_replies(command: list[object], model: Path, cases: Path, output: Path) -> Replies:
    if (output / "report.html").exists():
        return replies_of(model, cases, output)
    with serving(command, output.with_suffix(".log")) as address:
        return replies_of(model, cases, output, f"server.base_url={address}/v1", "server.concurrency=1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for about 3 GB")
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--sessions", type=int, default=4)
    options = parser.parse_args()
    work = options.work.resolve()

    training, held_out = split_fixtures(work)
    flagged = list(filter(has_a_flagged_call, held_out))
    spread = flagged[:: max(1, len(flagged) // options.sessions)]
    cases = write_sessions(work / "cases.jsonl", spread[: options.sessions])
    train_briefly(MODEL, training, work / "run", options.steps)
    merged, converted = work / "merged", work / "merged.gguf"
    run(export, f"run_dir={work / 'run'}", f"output={merged}", unless=merged)
    granite_gguf.convert(merged, converted)

    transformers = [Path(sys.executable).with_name("transformers"), "serve", merged]
    llama = [options.llama_server, "--model", converted, "--jinja", "--ctx-size", 2048, "--threads", 1]
    expected = replies_of(work / "run", cases, work / "adapter")
    compared = {
        "llama.cpp": served_replies(llama, merged, cases, work / "llama"),
        "transformers serve": served_replies(transformers, merged, cases, work / "transformers"),
        "base": replies_of(MODEL, cases, work / "base"),
    }

    llama_version = subprocess.run([options.llama_server, "--version"], capture_output=True, text=True, check=True)
    results = {
        "model": MODEL,
        "steps": options.steps,
        "transformers": version("transformers"),
        "llama.cpp": next(line for line in llama_version.stderr.splitlines() if line.startswith("version")),
        "replies": len(expected),
        "replies_with_calls": sum(bool(reply["calls"]) for reply in expected.values()),
        "same_as_the_adapter": {
            name: sum(replies.get(case) == reply for case, reply in expected.items())
            for name, replies in compared.items()
        },
        "adapter": expected,
        "differing": {
            name: {case: replies.get(case) for case, reply in expected.items() if replies.get(case) != reply}
            for name, replies in compared.items()
        },
    }
    (RESULTS / "export_servers.json").write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results["same_as_the_adapter"]))


if __name__ == "__main__":
    main()
