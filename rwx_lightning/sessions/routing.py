"""Which sessions are learned from, and how each turn is treated."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from rwx_lightning.errors import InputError
from rwx_lightning.sessions.reader import read_sessions
from rwx_lightning.sessions.schema import Message, Outcome, Session


class Treatment(StrEnum):
    IMITATE = "imitate"
    CORRECT = "correct"
    CONTEXT = "context"


def treatment(message: Message, outcome: Outcome | None) -> Treatment:
    if message.role != "assistant" or message.weight == 0:
        return Treatment.CONTEXT
    if message.is_bad_turn:
        return Treatment.CORRECT if message.hint else Treatment.CONTEXT
    # Imitating a turn that was cut off in mid-thought would teach the model to think and then say nothing.
    cut_off = message.reasoning_content and not (message.content or message.tool_calls)
    return Treatment.IMITATE if outcome == "success" and not cut_off else Treatment.CONTEXT


def trained_turns(session: Session) -> dict[int, Treatment]:
    """The messages that carry a loss, by index. An opening greeting has no prompt to be predicted from."""
    routes = {index: treatment(message, session.outcome) for index, message in enumerate(session.messages) if index}
    return {index: route for index, route in routes.items() if route != Treatment.CONTEXT}


def trainable_sessions(
    path: Path, default_outcome: Outcome | None, left_out: Counter[str]
) -> Iterator[tuple[str, Session]]:
    """Yield the sessions with something to learn, and count the others in `left_out` by reason."""
    for where, session in read_sessions(path):
        session.outcome = session.outcome or default_outcome
        if session.opted_out:
            left_out["opted out"] += 1
        elif session.outcome is None:
            raise InputError(
                f"{where}: the session has no `outcome`; add success, failure or incomplete, "
                "or set data.default_outcome."
            )
        elif session.outcome == "incomplete":
            left_out["incomplete"] += 1
        elif not trained_turns(session):
            left_out["nothing to learn"] += 1
        else:
            yield where, session
