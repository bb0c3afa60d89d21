"""The study's figures, from `evaluate task=tool_errors`, and its chart."""

import json
import math
import re
from dataclasses import asdict
from pathlib import Path
from statistics import mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.study.environment import OUTAGE, Json
from benchmarks.study.loop import Loop, read_sessions

ARMS = {
    "stock": "Stock",
    "rft": "RFT",
    "opsd": "OPSD, hints by rule",
    "placebo": "OPSD, placebo hints",
    "post": "The post's recipe, hints by rule",
    "rft_2": "Round 2: RFT",
    "opsd_2": "Round 2: OPSD, scripted hints",
}
SETS = {"tasks": "Held-out tasks", "tools": "Unseen tools"}
_COMPARED = {"rft": ("opsd", "placebo", "post"), "rft_2": ("opsd_2",)}


def _figures(measured: Json, path: Path) -> Json:
    sessions = [session["messages"] for session in read_sessions(path)]
    replies = [json.dumps(message) for messages in sessions for message in messages if message["role"] == "assistant"]
    erred = [any(m.get("is_error") and OUTAGE not in m["content"] for m in messages) for messages in sessions]
    return {
        "tool_error_rate": measured["rate"],
        "task_success": measured["task_success"]["value"],
        "sessions_with_an_avoidable_error": mean(erred),
        "calls_per_session": measured["calls"] / len(sessions),
        "replies_that_mention_a_hint": sum(bool(re.search("hint", reply, re.IGNORECASE)) for reply in replies),
        "failures_by_kind": measured["by_kind"],
    }


def _of_set(loop: Loop, name: str) -> Json:
    file, prefix = f"{loop.split}-{name}.jsonl", f"{loop.split}-"
    runs = {path.parent.name.removeprefix(prefix): path for path in sorted(loop.folder.glob(f"{prefix}*/{file}"))}
    measured = loop.evaluate(name, runs)["sets"]
    arms: dict[str, list[Json]] = {arm: [] for arm in ARMS}
    for run, path in runs.items():
        arms.setdefault(run.partition("@")[0], []).append(_figures(measured[str(path)], path))
    comparisons = {}
    for baseline, others in _COMPARED.items():  # Over all seeds, with each task as one cluster.
        pooled = {arm: loop.folder / f"{prefix}{arm}@*" / file for arm in (baseline, *others)}
        compared = loop.evaluate(f"{name}-against-{baseline}", pooled)["comparisons"]
        comparisons |= {arm: compared[str(pooled[arm])] | {"against": baseline} for arm in others}
    return {"arms": arms, "comparisons": comparisons}


def _mean(seeds: list[Json], key: str) -> float:
    """A model that makes no call has no error rate."""
    return mean(math.nan if seed[key] is None else seed[key] for seed in seeds)


def write(loop: Loop, path: Path) -> None:
    sets = {name: _of_set(loop, name) for name in SETS}
    results = sets["tasks"] | {"held_out_tools": sets["tools"], "preset": asdict(loop.preset)}
    path.write_text(json.dumps(results, indent=1) + "\n")
    for name, measured in sets.items():
        print(f"\n{SETS[name]:22} errors  success  sessions with an error  calls")
        for arm, seeds in measured["arms"].items():
            errors, success, erred, calls = (_mean(seeds, key) for key in list(seeds[0])[:4])
            print(f"{arm:22} {errors:6.1%} {success:8.1%} {erred:23.1%} {calls:6.2f}")
    _draw(sets, path.with_suffix(".svg"))
    print(f"\nFigures: {path}")


def _draw(sets: dict[str, Json], path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "study", "font.size": 9}):
        figure = Figure((9, 4.8), layout="constrained")
        for row, (name, measured) in zip(figure.subplots(2, 2, sharex="col", sharey=True), sets.items(), strict=True):
            for axes, (key, label) in zip(
                row, (("tool_error_rate", "tool errors"), ("task_success", "success")), strict=True
            ):
                seeds = [[100 * seed[key] for seed in measured["arms"][arm]] for arm in ARMS]
                axes.barh(
                    list(ARMS.values()),
                    list(map(mean, seeds)),
                    color=["#d9730d" if arm.startswith("opsd") else "#9aa5ae" for arm in ARMS],
                )
                for place, values in enumerate(seeds):
                    axes.plot(values, [place] * len(values), "k.", markersize=4)
                    axes.annotate(f"{mean(values):.1f}", (max(values), place), (5, -3), textcoords="offset points")
                axes.set_title(f"{SETS[name]}: {label} (%)", loc="left", fontsize=10)
                axes.spines[["top", "right"]].set_visible(False)
                axes.margins(x=0.12)
        figure.axes[0].invert_yaxis()
        figure.savefig(path, metadata={"Date": None, "Creator": None})
