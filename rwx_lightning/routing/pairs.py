"""Preference pairs, for DPO.

A session is a pair if one assistant turn, its fork, has the field `rejected`. The session's own messages are the chosen
side. The rejected side has the same messages before the fork, and then those in `rejected`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from rwx_lightning.errors import InputError
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.routing.turns import readable_length, trained_turns
from rwx_lightning.sessions.schema import Message, Session
from rwx_lightning.sessions.values import RecordError, reason_for, said


def _rejected_messages(turn: Message) -> Any:
    return getattr(turn, "rejected", None)


def _forks(session: Session) -> list[int]:
    return [
        index
        for index, message in enumerate(session.messages)
        if message.role == "assistant" and isinstance(_rejected_messages(message), list)
    ]


def sides(session: Session) -> tuple[Session, Session]:
    """The chosen and the rejected session. In each, the turns from the fork on are those to imitate."""
    (fork,) = _forks(session)
    rejected = normal_messages(deepcopy(_rejected_messages(session.messages[fork])))
    pair_results(rejected)

    def side(ending: list[Message]) -> Session:
        prompt = [message.model_copy(update={"weight": 0}) for message in session.messages[:fork]]
        ending = [message.model_copy(update={"is_bad_turn": None, "is_error": None}) for message in ending]
        return session.model_copy(update={"messages": prompt + ending, "outcome": "success"})

    chosen_ending = session.messages[fork:]
    rejected_ending = [Message.model_validate(message) for message in rejected]
    return side(chosen_ending), side(rejected_ending)


def _why_no_pair(session: Session) -> str | None:
    if session.opted_out:
        return "opted out"
    forks = _forks(session)
    if not forks:
        return "with no rejected turn"
    if len(forks) > 1:
        raise RecordError("it is on several turns; write a session for each pair")
    if any(message.is_bad_turn for message in session.messages[forks[0] :]):
        return "with a flagged turn on the chosen side"
    chosen, rejected = sides(session)
    if said(chosen.messages) == said(rejected.messages):
        return "whose chosen equals their rejected"
    for side in (chosen, rejected):
        if not trained_turns(side) or readable_length(side) < len(side.messages):
            return "with a side that has no turn to score, or an image"
    return None


def trainable_pairs(sessions: Iterable[tuple[str, Session]], left_out: Counter[str]) -> Iterator[tuple[str, Session]]:
    """Yield the sessions that are sound pairs, and count the others in `left_out` by reason."""
    for where, session in sessions:
        try:
            reason = _why_no_pair(session)
        except (RecordError, ValidationError) as error:
            raise InputError(f"{where}: rejected: {reason_for(error)}.") from None
        if reason:
            left_out[reason] += 1
        else:
            yield where, session
