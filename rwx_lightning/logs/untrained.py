"""The turns that a log itself says not to train on: those masked for another trainer, and those that were cut off."""

import re
from typing import Any

from rwx_lightning.sessions.schema import Json

# Other trainers multiply a turn's loss by these fields, so false or 0 masks it.
_MULTIPLIERS = (
    *("loss", "loss_mask", "step_loss_mask", "loss_weight", "loss_scale", "mask"),
    *("train", "training", "trainable"),
)
MASK_KEYS = frozenset({*_MULTIPLIERS, "masked", "train_detail"})

_ENDING_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_ENDING_HOLDERS = ("response_metadata", "raw_data", "metadata", "extra")  # Fields that may have the ending inside.
# In lower case and without separators, as `_keyword` writes them. Any other ending is not the model's own.
_NORMAL_ENDINGS = {
    *("stop", "stopsequence", "endturn", "endofturn", "eos", "eostoken", "complete", "completed", "success"),
    *("toolcall", "toolcalls", "tooluse", "functioncall"),
}
_NO_ENDING = ("", "none", "null")
# A message's `status` may be anything, such as "read", so here the bad values are listed.
_UNFINISHED_STATUSES = ("incomplete", "inprogress", "failed", "failure", "error", "cancelled", "aborted")


def _is_off(flag: Any) -> bool:
    if isinstance(flag, list):  # One for each token.
        return bool(flag) and all(map(_is_off, flag))
    return str(flag).strip().lower() in ("false", "0", "0.0", "no")


def is_masked(turn: Json) -> bool:
    """Whether another trainer's fields mask the turn. A masked stretch masks all of it, since it is trained whole."""
    if MASK_KEYS.isdisjoint(turn):
        return False
    if turn.get("masked"):
        return True
    multipliers = {key: turn[key] for key in _MULTIPLIERS if key in turn}
    # As a boolean, `mask` is no multiplier: it says whether the turn is hidden.
    if isinstance(multipliers.get("mask"), bool):
        is_hidden = multipliers.pop("mask")
        if is_hidden:
            return True
    flags = list(multipliers.values())
    stretches = turn.get("train_detail")
    if isinstance(stretches, list):
        flags += [stretch.get("train") for stretch in stretches if isinstance(stretch, dict)]
    return any(map(_is_off, flags))


def _keyword(value: Any) -> str:
    """`END_TURN`, `endTurn` and `FinishReason.END_TURN` are one ending."""
    if isinstance(value, dict):
        value = value.get("type")
    letters = re.sub("[^a-z]", "", str(value).lower())
    return letters.removeprefix("finishreason")


def ending_of(fields: Json) -> Any:
    """Why generation stopped, if these fields say."""
    holders = [fields[key] for key in _ENDING_HOLDERS if isinstance(fields.get(key), dict)]
    for place in (fields, *holders):
        for key in _ENDING_KEYS:
            if place.get(key):
                return place[key]
    return None


def is_abnormal(ending: Any) -> bool:
    if not ending:
        return False
    keyword = _keyword(ending)
    return keyword not in _NORMAL_ENDINGS and keyword not in _NO_ENDING


def has_unfinished_status(fields: Json) -> bool:
    return "status" in fields and _keyword(fields["status"]) in _UNFINISHED_STATUSES


def is_cut_off(turn: Json) -> bool:
    """Whether something other than the model ended the turn. A turn with no recorded ending is taken as whole."""
    return is_abnormal(ending_of(turn)) or has_unfinished_status(turn)


def note_ending(turn: Json, *endings: Any) -> None:
    """Put the first abnormal one of the endings that were logged beside a turn on the turn itself."""
    for ending in endings:
        if is_abnormal(ending):
            turn["finish_reason"] = ending
            return
