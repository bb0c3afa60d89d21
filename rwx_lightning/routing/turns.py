"""Which sessions are learned from, and how each turn is treated."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum

from rwx_lightning.sessions.schema import Message, Outcome, Session
from rwx_lightning.tool_calls.excuses import nobodys_fault

NO_OUTCOME = "no outcome"
UNAVOIDABLE = "unavoidable"  # A judge's verdict on a failed call.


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
    cut_off = (message.reasoning_content or message.other_parts) and not (message.content or message.tool_calls)
    return Treatment.IMITATE if outcome == "success" and not cut_off else Treatment.CONTEXT


def readable_length(session: Session) -> int:
    """The messages before the first image or the like. A turn cut off from such evidence would teach invention."""
    for index, message in enumerate(session.messages):
        kinds = (str(part.get("type")) for part in message.other_parts or [])
        if not all("thinking" in kind or "reasoning" in kind for kind in kinds):
            return index
    return len(session.messages)


def turns_that_failed(session: Session) -> set[int]:
    """Those with a call that failed, unless that was nobody's fault or a judge found it unavoidable."""
    turns = set()
    latest_turn = -1
    answered = {id(result): (turn, call) for turn, call, result in session.results()}
    for index, message in enumerate(session.messages):
        if message.role == "assistant":
            latest_turn = index
        if message.role != "tool" or not message.is_error or nobodys_fault(message):
            continue
        turn, call = answered[id(message)]
        turn = turn if call else latest_turn  # A call that could not be parsed is still in the turn's text.
        labels = session.messages[turn].curation or []
        if not (call and any(label.get("verdict") == UNAVOIDABLE and label.get("call") == call.id for label in labels)):
            turns.add(turn)
    return turns


def trained_turns(session: Session) -> dict[int, Treatment]:
    """The messages that carry a loss, by index. An opening greeting has no prompt to be predicted from."""
    routes = {
        index: treatment(session.messages[index], session.outcome) for index in range(1, readable_length(session))
    }
    for index in turns_that_failed(session):
        if routes.get(index) == Treatment.IMITATE:
            routes[index] = Treatment.CONTEXT
    return {index: route for index, route in routes.items() if route != Treatment.CONTEXT}


def why_left_out(session: Session) -> str | None:
    if session.opted_out:
        return "opted out"
    if session.outcome in (None, "incomplete"):
        return session.outcome or NO_OUTCOME
    if trained_turns(session):
        return None
    is_whole = readable_length(session) == len(session.messages)
    return "nothing to learn" if is_whole else "nothing to learn before an image or other part that is not text"


def trainable_sessions(
    sessions: Iterable[tuple[str, Session]], default_outcome: Outcome | None, left_out: Counter[str]
) -> Iterator[tuple[str, Session]]:
    """Yield the sessions with something to learn, and count the others in `left_out` by reason."""
    for where, session in sessions:
        session.outcome = session.outcome or default_outcome
        if reason := why_left_out(session):
            left_out[reason] += 1
        else:
            yield where, session
