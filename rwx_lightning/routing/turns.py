"""Which sessions are learned from, and how each turn is treated."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum

from rwx_lightning.sessions.schema import Message, Outcome, Session, ToolCall
from rwx_lightning.tool_calls.excuses import nobodys_fault

NO_OUTCOME = "no outcome"
UNAVOIDABLE = "unavoidable"  # A judge's verdict on a failed call.


class Treatment(StrEnum):
    """What training does with a message."""

    IMITATE = "imitate"  # The model learns to write the turn.
    CORRECT = "correct"  # The model learns from the teacher, which is shown the turn's hint.
    CONTEXT = "context"  # The model reads the message, and it carries no loss.


def treatment(message: Message, outcome: Outcome | None) -> Treatment:
    """The treatment that a message calls for on its own. `trained_turns` also looks at the rest of the session."""
    if message.role != "assistant" or message.weight == 0:
        return Treatment.CONTEXT
    if message.is_bad_turn:
        return Treatment.CORRECT if message.hint else Treatment.CONTEXT
    if outcome != "success":
        return Treatment.CONTEXT
    has_thought = message.reasoning_content or message.other_parts
    has_answered = message.content or message.tool_calls
    if has_thought and not has_answered:  # Imitating it would teach the model to think and then say nothing.
        return Treatment.CONTEXT
    return Treatment.IMITATE


def readable_length(session: Session) -> int:
    """How many messages come before the first image or other part that the student cannot see.

    Later turns answer that part, so training on them would teach the model to invent. Hidden thinking does not count.
    """
    for index, message in enumerate(session.messages):
        for part in message.other_parts or []:
            kind = str(part.get("type"))
            if "thinking" not in kind and "reasoning" not in kind:
                return index
    return len(session.messages)


def turns_that_failed(session: Session) -> set[int]:
    """The turns with a call that failed, unless that was nobody's fault or a judge found it unavoidable."""
    failed_turns = set()
    latest_turn = -1
    answered_by = {id(result): (turn, call) for turn, call, result in session.results()}
    for index, message in enumerate(session.messages):
        if message.role == "assistant":
            latest_turn = index
        if message.role != "tool" or not message.is_error or nobodys_fault(message):
            continue
        turn, call = answered_by[id(message)]
        if call is None:  # A call that could not be parsed is still in the latest turn's text.
            failed_turns.add(latest_turn)
        elif not _was_unavoidable(call, session.messages[turn]):
            failed_turns.add(turn)
    return failed_turns


def _was_unavoidable(call: ToolCall, turn: Message) -> bool:
    return any(label.get("verdict") == UNAVOIDABLE and label.get("call") == call.id for label in turn.curation or [])


def trained_turns(session: Session) -> dict[int, Treatment]:
    """The messages that carry a loss, by index."""
    failed_turns = turns_that_failed(session)
    trained: dict[int, Treatment] = {}
    for index in range(1, readable_length(session)):  # An opening greeting has no prompt to be predicted from.
        route = treatment(session.messages[index], session.outcome)
        if route == Treatment.CORRECT or (route == Treatment.IMITATE and index not in failed_turns):
            trained[index] = route
    return trained


def why_left_out(session: Session) -> str | None:
    """None if the session has something to learn from."""
    if session.opted_out:
        return "opted out"
    if session.outcome is None:
        return NO_OUTCOME
    if session.outcome == "incomplete":
        return "incomplete"
    if trained_turns(session):
        return None
    if readable_length(session) < len(session.messages):
        return "nothing to learn before an image or other part that is not text"
    return "nothing to learn"


def trainable_sessions(
    sessions: Iterable[tuple[str, Session]], default_outcome: Outcome | None, left_out: Counter[str]
) -> Iterator[tuple[str, Session]]:
    """Yield the sessions with something to learn, and count the others in `left_out` by reason."""
    for where, session in sessions:
        session.outcome = session.outcome or default_outcome
        reason = why_left_out(session)
        if reason:
            left_out[reason] += 1
        else:
            yield where, session
