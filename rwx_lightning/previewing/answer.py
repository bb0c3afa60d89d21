"""What the preview opens with: what the run would learn, in a sentence, and what to do next."""

from typing import NamedTuple

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.command_line import CommandLine
from rwx_lightning.previewing.recipe import PARTICIPLES, Recipe
from rwx_lightning.previewing.tally import Tally
from rwx_lightning.privacy.for_training import CHOICES, HOLDS_PERSONAL_DATA
from rwx_lightning.tokenizing.segments import HISTORY_NOT_SHOWN, PAST_THE_LIMIT


class Answer(NamedTuple):
    """The lines above everything else, in the order in which they are shown."""

    verdict: str
    advice: list[str]
    next_step: str
    command: str  # Follows `next_step`. It may be empty.


def answer(data: SessionDataModule, recipe: Recipe, tally: Tally, refusal: str | None, train: CommandLine) -> Answer:
    """`refusal` is the error with which `train` would stop, if it would."""
    advice = _on_lost_turns(data) + tally.advice() + data.split.warnings() + _on_report(data, recipe)
    if refusal:
        return Answer("Training would refuse this data.", advice, f"Next, mend this: {refusal}", command="")
    next_step = "Next, if the coloured tokens are what the model should learn, train:"
    return Answer(_what_is_learned(data, recipe, tally), advice, next_step, str(train))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _what_is_learned(data: SessionDataModule, recipe: Recipe, tally: Tally) -> str:
    dropped = sum(data.report.sessions_left_out.values())
    total = _counted(len(data.store) + dropped, "pair" if recipe.reads_pairs else "session")
    turns = " and ".join(_counted(tally.trained_turns[label], f"{PARTICIPLES[label]} turn") for label in recipe.labels)
    sentence = f"Training would learn from {tally.trained_sessions:,} of {total}, with {turns}."

    others = {
        "held out": len(data.val_sessions),
        "with nothing to train": len(data.train_sessions) - tally.trained_sessions,
        "left out of the split": sum(data.split.left_out.values()),
        "dropped": dropped,
    }
    if rest := [f"{count:,} {fate}" for fate, count in others.items() if count]:
        sentence += f" The rest: {', '.join(rest)}."
    return sentence


def _on_lost_turns(data: SessionDataModule) -> list[str]:
    advice = []
    if count := data.report.turn_notes.get(PAST_THE_LIMIT):
        limit = f"data.max_length={data.max_length:,}"
        advice.append(f"WARNING: {limit} cuts {_counted(count, 'turn')}{data.example_kind.about_long_turns()}.")
    if count := data.report.turn_notes.get(HISTORY_NOT_SHOWN):
        advice.append(f"WARNING: a message that the chat template cannot show cuts {_counted(count, 'later turn')}.")
    return advice


def _on_report(data: SessionDataModule, recipe: Recipe) -> list[str]:
    report = data.report
    advice = []
    if HOLDS_PERSONAL_DATA in report.sessions_left_out:
        advice.append(f"Sessions with personal data are dropped: {CHOICES}.")
    if report.rule_hints and recipe.corrects:
        advice.append(
            f"{report.rule_hints:,} of the corrected turns have hints made by rule. "
            "`train` tries those with the model first, and leaves out each that fails."
        )
    if report.stand_in_reason:
        advice.append(f"The model's chat template {report.stand_in_reason}. The packaged one stands in.")
    return advice
