"""What the page and the terminal say of one session, whether it is kept or dropped."""

import re
from collections import Counter
from typing import NamedTuple

from rwx_lightning.previewing.colouring import CUT, NOTE, Run
from rwx_lightning.previewing.kept import HELD_OUT, KeptSession
from rwx_lightning.previewing.recipe import PARTICIPLES, Recipe
from rwx_lightning.privacy.for_training import HOLDS_PERSONAL_DATA
from rwx_lightning.privacy.gate import Gate, Refused, holds_personal_data
from rwx_lightning.routing.turns import Treatment
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.training import DataSettings

# The page can list only the sessions that have one of these tags.
KEPT = "kept"
WITH_CORRECTIONS = "with corrections"
WITH_CUT_TURNS = "with cut turns"
DROPPED = "dropped"
TAGS = (KEPT, WITH_CORRECTIONS, WITH_CUT_TURNS, HELD_OUT, DROPPED)

_WITHHELD = "(id withheld)"


class Listing(NamedTuple):
    """A session, ready to be shown."""

    name: str  # Its id, unless that is withheld.
    where: str  # `FILE:LINE`
    status: str  # What becomes of it, in a line.
    tags: list[str]
    runs: list[Run]


def kept_listing(where: str, kept: KeptSession, runs: list[Run], recipe: Recipe) -> Listing:
    turns = Counter(run.kind for run in runs)
    facts = [f"{kept.length:,} tokens"]
    if not recipe.reads_pairs:  # The outcome says nothing of a pair.
        facts.insert(0, str(kept.session.outcome))
    facts += [f"{turns[label]:,} {PARTICIPLES[label]}" for label in recipe.labels]
    tags = [KEPT]
    if turns[Treatment.CORRECT]:
        tags.append(WITH_CORRECTIONS)
    if turns[CUT]:
        facts.append(f"{turns[CUT]:,} cut")
        tags.append(WITH_CUT_TURNS)
    if kept.why_not_trained_on:
        facts.append(kept.why_not_trained_on)
    if kept.why_not_trained_on == HELD_OUT:
        tags.append(HELD_OUT)
    return Listing(kept.session.id, where, ", ".join(facts), tags, runs)


def dropped_listing(where: str, session: Session, reason: str, data: DataSettings) -> Listing:
    """It has none of the session's text. Whatever its reason, a dropped session may not have passed the gate."""
    if reason == HOLDS_PERSONAL_DATA:
        reason = _with_kinds_of_data(session, data)
    name = session.id
    note = "The text of a dropped session is never shown, since it may hold personal data."
    if _has_private_id(session, data):
        name = _WITHHELD
        note += " Nor is this one's id, which holds personal data or names its user."
    return Listing(name, where, f"dropped: {reason}", [DROPPED], [Run(NOTE, (note,))])


def _with_kinds_of_data(session: Session, data: DataSettings) -> str:
    checked = Gate("drop", not_personal=data.not_personal).check(session)
    if isinstance(checked, Refused):
        return checked.reason
    return HOLDS_PERSONAL_DATA


def _has_private_id(session: Session, data: DataSettings) -> bool:
    if data.privacy == "none" and not session.opted_out:
        return False
    if session.user_id:
        user_as_a_word = rf"(?<![^\W_]){re.escape(session.user_id.strip())}(?![^\W_])"
        if re.search(user_as_a_word, session.id, re.IGNORECASE):
            return True
    return holds_personal_data(session.id)
