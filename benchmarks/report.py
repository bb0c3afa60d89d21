"""A suite's results as Markdown tables and a chart."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Json = dict[str, Any]

_TITLE = "{shape}, {layers} layers, {workload}. Sessions in the step: {sessions}"
_LABELS = {"ours": "ours: RFT + OPSD", "A": "A: TRL's kernels", "B": "B: SFT + SDFT trainers", "C": "C: SFT alone"}


def seconds(step: Json) -> dict[str, float]:
    """B and C are made of the better `SFTTrainer` run, B with the `SDFTTrainer` run added."""
    times = {name: step[name]["seconds"] for name in ("ours", "A") if name in step}
    if "sft" in step:
        sft = min(step[name]["seconds"] for name in ("sft", "sft_packed") if name in step)
        times |= {"B": sft + step["sdft"]["seconds"], "C": sft}
    if "plain_sft" in step:
        times["C"] = step["plain_sft"]["seconds"]
    return times


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _share_of_peak(ours: Json, matrix_rate: float) -> str:
    if "flops" not in ours:
        return ""
    return f"{ours['flops'] / ours['seconds'] / matrix_rate:.0%} of {matrix_rate / 1e9:,.0f}"


def tables(results: Json) -> str:
    speed, cost = [], []
    for name, step in results["steps"].items():
        times, ours = seconds(step), step["ours"]
        against = [f"{times[p]:.1f} ({times[p] / times['ours']:.2f}x)" if p in times else "" for p in "ABC"]
        speed.append([name, str(step["case"]["sessions"]), f"{times['ours']:.1f}", *against])
        both = [step[who] for who in ("ours", "A") if who in step]
        cost.append(
            [
                name,
                " / ".join(f"{run['tokens']:,}" for run in both),
                " / ".join(f"{run['peak_gb']:.1f}" for run in both),
                " / ".join(f"{run['warm_up_seconds']:.1f}" for run in both),
                f"{ours['teacher_seconds'] / (ours['seconds'] - ours['teacher_seconds']):.1%}",
                _share_of_peak(ours, step["matrix_rate"]),
            ]
        )
    prepared = [
        [name, ", ".join(f"{key} {value:.4g}" for key, value in figures.items())]
        for name, figures in results["preparation"].items()
    ]
    costs = ["Tokens, ours / A", "Peak GB, ours / A", "Warm-up s, ours / A", "Teacher adds", "Matrix rate, GFLOP/s"]
    parts = [_table(["Case", "Sessions", "Ours, s", "A, s", "B, s", "C, s"], speed), _table(["Case", *costs], cost)]
    return "\n\n".join(parts + [_table(["Preparation", "Figures"], prepared)] * bool(prepared))


def _is_drawn(case: Json) -> bool:
    """The default recipe on real sessions."""
    return bool(case.get("is_default_recipe")) and not case["workload"].startswith("unrelated")


def draw(results: Json, path: Path) -> None:
    steps = {name: seconds(step) for name, step in results["steps"].items() if _is_drawn(step["case"])}
    if not steps:
        return
    figure = Figure(figsize=(7.5, 1.3 * len(steps)), layout="constrained")
    for axes, (name, times) in zip(figure.subplots(len(steps), squeeze=False)[:, 0], steps.items(), strict=True):
        colours = ["#0b7a75" if who == "ours" else "#a8adb3" for who in times]
        bars = axes.barh([_LABELS[who] for who in times], list(times.values()), color=colours)
        ratios = ["" if who == "ours" else f", {time / times['ours']:.2f}x ours" for who, time in times.items()]
        axes.bar_label(bars, [f"{t:.0f} s{ratio}" for t, ratio in zip(times.values(), ratios, strict=True)], padding=4)
        axes.set_title(_TITLE.format(**results["steps"][name]["case"]), loc="left")
        axes.set(xticks=[], xlim=(0, 1.3 * max(times.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rwx"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
