"""Preference pairs. A session is one if an assistant turn has `rejected`: the messages that it and the rest replace."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from rwx_lightning.errors import InputError, first_problem
from rwx_lightning.logs.normalise import normal_messages, pair_results
from rwx_lightning.routing.turns import readable_length, trained_turns
from rwx_lightning.sessions.schema import Message, Session
from rwx_lightning.sessions.values import RecordError, decoded


def said(messages: list[Message]) -> list[Any]:
    """What was written, without ids, labels or the spacing of arguments."""
    calls = (
        [(c.function.name, json.dumps(decoded(c.function.arguments), sort_keys=True)) for c in m.tool_calls or []]
        for m in messages
    )
    return [(m.role, m.content or "", m.reasoning_content or "", own) for m, own in zip(messages, calls, strict=True)]


def _forks(session: Session) -> list[int]:
    turns = enumerate(session.messages)
    return [
        index for index, turn in turns if turn.role == "assistant" and isinstance(getattr(turn, "rejected", 0), list)
    ]


def sides(session: Session) -> tuple[Session, Session]:
    """The chosen and the rejected session. In each, the turns from the fork on are those to imitate."""
    (fork,) = _forks(session)
    pair_results(rejected := normal_messages(deepcopy(session.messages[fork].rejected)))  # type: ignore[attr-defined]

    def side(ending: list[Message]) -> Session:
        prompt = [message.model_copy(update={"weight": 0}) for message in session.messages[:fork]]
        ending = [message.model_copy(update={"is_bad_turn": None, "is_error": None}) for message in ending]
        return session.model_copy(update={"messages": prompt + ending, "outcome": "success"})

    return side(session.messages[fork:]), side(list(map(Message.model_validate, rejected)))


def _why_no_pair(session: Session) -> str | None:
    if session.opted_out:
        return "opted out"
    if not (forks := _forks(session)):
        return "with no rejected turn"
    if len(forks) > 1:
        raise RecordError("it is on several turns; write a session for each pair")
    if any(message.is_bad_turn for message in session.messages[forks[0] :]):
        return "with a flagged turn on the chosen side"
    chosen, rejected = sides(session)
    if said(chosen.messages) == said(rejected.messages):
        return "whose chosen equals their rejected"
    is_whole = all(trained_turns(side) and readable_length(side) == len(side.messages) for side in (chosen, rejected))
    return None if is_whole else "with a side that has no turn to score, or an image"


def trainable_pairs(sessions: Iterable[tuple[str, Session]], left_out: Counter[str]) -> Iterator[tuple[str, Session]]:
    for where, session in sessions:
        try:
            reason = _why_no_pair(session)
        except (RecordError, ValidationError) as error:
            cause = ": ".join(first_problem(error)) if isinstance(error, ValidationError) else error
            raise InputError(f"{where}: rejected: {cause}.") from None
        if reason:
            left_out[reason] += 1
        else:
            yield where, session
