"""What `train` says: the data that it found, and what changed."""

from lightning.pytorch.utilities import rank_zero_only

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.console import show_table, tell
from rwx_lightning.objectives.interface import Figures, Objective
from rwx_lightning.run_folder import RunFolder
from rwx_lightning.tokenizing import segments

_TURN_NOTES = {
    segments.PAST_THE_LIMIT: "WARNING: {count:,} turns are left out, as they end past data.max_length={limit:,}{fix}.",
    segments.REASONING_NOT_SHOWN: "WARNING: the chat template does not show the reasoning of {count:,} trained turns.",
    segments.TEXT_NOT_SHOWN: "WARNING: the chat template drops or alters the text of {count:,} trained turns.",
    segments.HISTORY_NOT_SHOWN: (
        "WARNING: {count:,} turns are left out, as the chat template cannot show an earlier message."
    ),
    segments.SPAN_NOT_FOUND: "{count:,} faulty spans are not in their turn's text, so the whole turn is corrected.",
}


@rank_zero_only
def say(text: str) -> None:
    tell(text)


def training_tokens(data: SessionDataModule) -> tuple[int, int]:
    """The CE and the KL tokens of the sessions that are trained on."""
    rows = data.train_sessions
    return int(data.store.ce_tokens[rows].sum()), int(data.store.kl_tokens[rows].sum())


def describe_data(data: SessionDataModule, objective: Objective) -> None:
    report = data.report
    if report.stand_in_reason:
        say(f"The model's chat template {report.stand_in_reason}. The packaged ChatML template stands in.")
    tokens = objective.describe_tokens(*training_tokens(data))
    kind = data.example_kind
    say(f"{kind.heading}: {len(data.train_sessions):,} to train on ({tokens}) and {len(data.val_sessions):,} held out.")
    if table := data.split.table():
        rank_zero_only(show_table)(table[0], table[1:])
    for warning in data.split.warnings():
        say(warning)
    if report.sessions_left_out:
        reasons = [f"{count:,} {reason}" for reason, count in report.sessions_left_out.items()]
        say(f"Left out: {', '.join(reasons)}.")
    for name, count in report.reading.items():
        if name.startswith(("bad records", "parts", "turns")):
            say(f"WARNING: {count:,} {name}.")
    for note, count in report.turn_notes.items():
        say(_TURN_NOTES[note].format(count=count, limit=data.max_length, fix=kind.about_long_turns()))


def summarize(folder: RunFolder, figures: Figures) -> None:
    """Compare held-out sessions before and after or, with none, the first and the last step that measured each."""
    summary = folder.read_summary()
    if "before" in summary and "after" in summary:
        section = "val"
        rows = [summary["before"], summary["after"]]
        count = summary["before"][f"val/{figures.counted}"]
        headings = [f"Held-out sessions ({count:.0f} {figures.counted})", "before", "after", "change"]
    else:
        section = "train"
        rows = folder.read_metrics()
        headings = ["Two training steps, on different sessions", "first", "last", "change"]
    lines = []
    for name, label in figures.summary.items():
        metric = f"{section}/{name}"
        if values := [row[metric] for row in rows if metric in row]:
            first, last = values[0], values[-1]
            lines.append([label, f"{first:.3f}", f"{last:.3f}", f"{last - first:+.3f}"])
    show_table(headings, lines)
