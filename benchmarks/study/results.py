"""The study's figures, and its chart."""

import json
from pathlib import Path
from statistics import mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.study.environment import Json
from rwx_lightning.evaluation.rollouts.comparison import Comparison, Played
from rwx_lightning.reports.verdicts import in_points

ARMS = {
    "rft": "RFT",
    "opsd": "OPSD, the environment's hints",
    "rule": "OPSD, hints by rule",
    "placebo": "OPSD, placebo hints",
    "post": "The post's recipe, the environment's hints",
}
SETS = {"tasks": "Held-out tasks", "tools": "Unseen tools"}


def _on_set(name: str, seeds: list[Played]) -> Played:
    """The sessions of these seeds on one set. A task's sessions count as one in an interval."""
    return Played(name, [session for seed in seeds for session in seed.sessions if f"-{name}-" in session.id])


def _figures(played: Played) -> Json:
    measured = played.figures()
    return {
        "tool_error_rate": measured["rate"] or 0,  # A model may make no call.
        "task_success": measured["task_success"]["value"],
        "calls_per_session": measured["calls_per_session"],
        "failures_by_kind": measured["by_kind"],
    }


def _of_set(name: str, arms: dict[str, list[Played]]) -> Json:
    comparisons = {}
    for arm, seeds in arms.items():
        if arm != "rft":
            same_seeds_of_rft = arms["rft"][: len(seeds)]
            comparison = Comparison(_on_set(name, seeds), _on_set(name, same_seeds_of_rft))
            comparisons[arm] = {"against": "rft"} | comparison.changes
    figures = {arm: [_figures(_on_set(name, [seed])) for seed in seeds] for arm, seeds in arms.items()}
    return {"arms": figures, "comparisons": comparisons}


def write(arms: dict[str, list[Played]], facts: Json, path: Path) -> None:
    sets = {name: _of_set(name, arms) for name in SETS}
    path.write_text(json.dumps(sets["tasks"] | {"held_out_tools": sets["tools"]} | facts, indent=1) + "\n")
    for name, measured in sets.items():
        print(f"\n{SETS[name]}")
        for arm, seeds in measured["arms"].items():
            success = mean(seed["task_success"] for seed in seeds)
            errors = mean(seed["tool_error_rate"] for seed in seeds)
            print(f"{arm:8} success {success:6.1%}, tool errors {errors:6.1%}")
        for arm, changes in measured["comparisons"].items():
            print(
                f"{arm:8} minus rft: success {in_points(changes['task_success'])}, errors {in_points(changes['rate'])}"
            )
    _draw(sets, path.with_suffix(".svg"))
    print(f"\nFigures: {path}")


def _draw(sets: dict[str, Json], path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "study", "font.size": 9}):
        figure = Figure((9, 4), layout="constrained")
        for row, (name, measured) in zip(figure.subplots(2, 2, sharex="col", sharey=True), sets.items(), strict=True):
            for axes, (key, label) in zip(
                row, (("tool_error_rate", "tool errors"), ("task_success", "success")), strict=True
            ):
                seeds = [[100 * seed[key] for seed in measured["arms"][arm]] for arm in ARMS]
                axes.barh(
                    list(ARMS.values()),
                    list(map(mean, seeds)),
                    color=["#d9730d" if arm == "opsd" else "#9aa5ae" for arm in ARMS],
                )
                for place, values in enumerate(seeds):
                    axes.plot(values, [place] * len(values), "k.", markersize=4)
                    axes.annotate(f"{mean(values):.1f}", (max(values), place), (5, -3), textcoords="offset points")
                axes.set_title(f"{SETS[name]}: {label} (%)", loc="left", fontsize=10)
                axes.spines[["top", "right"]].set_visible(False)
                axes.margins(x=0.12)
        figure.axes[0].invert_yaxis()
        figure.savefig(path, metadata={"Date": None, "Creator": None})
