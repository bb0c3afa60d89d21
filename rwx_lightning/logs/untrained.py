"""The turns that a log itself says not to train on: those masked for another trainer, and those that were cut off."""

import re
from typing import Any

from rwx_lightning.sessions.schema import Json

_MULTIPLIERS = (
    *("loss", "loss_mask", "step_loss_mask", "loss_weight", "loss_scale", "mask"),
    *("train", "training", "trainable"),
)
MASK_KEYS = frozenset({*_MULTIPLIERS, "masked", "train_detail"})

_ENDING_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_ENDING_HOLDERS = ("response_metadata", "raw_data", "metadata", "extra")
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
    """A turn that is masked only in part is too, since it is trained whole or not at all."""
    if MASK_KEYS.isdisjoint(turn):
        return False
    # As a boolean, a mask says whether the turn is hidden. As a number, it multiplies the loss.
    if turn.get("masked") or turn.get("mask") is True:
        return True
    flags = [turn[key] for key in _MULTIPLIERS if key in turn and (key, type(turn[key])) != ("mask", bool)]
    stretches = turn.get("train_detail")
    if isinstance(stretches, list):
        flags += [stretch.get("train") for stretch in stretches if isinstance(stretch, dict)]
    return any(map(_is_off, flags))


def _keyword(value: Any) -> str:
    """`END_TURN`, `endTurn` and `FinishReason.END_TURN` are one ending."""
    name = value.get("type") if isinstance(value, dict) else value
    return re.sub("[^a-z]", "", str(name).lower()).removeprefix("finishreason")


def ending_of(fields: Json) -> Any:
    """Why generation stopped, if these fields say."""
    places = [fields, *(fields[key] for key in _ENDING_HOLDERS if isinstance(fields.get(key), dict))]
    return next((place[key] for place in places for key in _ENDING_KEYS if place.get(key)), None)


def is_abnormal(ending: Any) -> bool:
    return bool(ending) and (keyword := _keyword(ending)) not in _NORMAL_ENDINGS and keyword not in _NO_ENDING


def has_unfinished_status(fields: Json) -> bool:
    return "status" in fields and _keyword(fields["status"]) in _UNFINISHED_STATUSES


def is_cut_off(turn: Json) -> bool:
    """The model did not choose to stop there. A turn with no recorded ending is taken as whole."""
    return is_abnormal(ending_of(turn)) or has_unfinished_status(turn)


def note_ending(turn: Json, *endings: Any) -> None:
    """Put an abnormal ending that was logged beside the turn on the turn itself."""
    if ending := next(filter(is_abnormal, endings), None):
        turn["finish_reason"] = ending
