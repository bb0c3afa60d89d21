"""A person's rewriting of one turn, checked and made into a session."""

from collections.abc import Iterator
from typing import NamedTuple

from rwx_lightning.corrections.actions import read_action
from rwx_lightning.corrections.traces import fields_of, parameters_of, turn_indexes
from rwx_lightning.routing.pairs import said
from rwx_lightning.sessions.schema import Json, Message, Session, ToolCall
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.tool_calls.toolbox import toolbox


class Edit(NamedTuple):
    step: int  # The final answer comes after the last step.
    turn: int  # Its place among the messages.
    thought: str | None  # None where it is unchanged.
    action: str | None


def same_text(first: str, second: str) -> bool:
    """A browser's text box changes line endings, and drops a leading one."""
    return first.strip().splitlines() == second.strip().splitlines()


def edits_of(session: Session, original: Json, corrected: Json, action_key: str | None = None) -> Iterator[Edit]:
    before, after = fields_of(original, action_key), fields_of(corrected, action_key)
    if not len(before) == len(after) == len(turn_indexes(session)):
        raise RecordError("the original and the corrected trace have different numbers of steps")
    for step, (index, old, new) in enumerate(zip(turn_indexes(session), before, after, strict=True)):
        thought, action = (None if same_text(old[key], new[key]) else new[key] for key in ("thought", "action"))
        if (thought, action) != (None, None):
            yield Edit(step, index, thought, action)


def corrected_turn(session: Session, edit: Edit) -> Message | None:
    """None if it says what the original did. A turn that would teach a faulty call is refused."""
    old = session.messages[edit.turn]
    content, functions = old.content, [call.function for call in old.tool_calls or []]
    if edit.action is not None:
        called = {call.function.name: list[str]() for turn in session.messages for call in turn.tool_calls or []}
        known = called | parameters_of(session.tools)
        content, functions = read_action(edit.action, known, bool(old.tool_calls), old.content or "")
        content = old.content if same_text(content, old.content or "") else content
    if not (content or functions):
        raise RecordError("the corrected turn is empty")
    for fault in (fault for function in functions for fault in toolbox(session).faults(function, failed=True)):
        raise RecordError(f"the corrected call breaks its schema ({fault.kind}): {fault.hints[0].removesuffix('.')}")
    calls = [ToolCall(id=f"e{edit.turn:05}{n:03}", type="function", function=one) for n, one in enumerate(functions)]
    thought = old.reasoning_content if edit.thought is None else edit.thought.strip()
    given = {"content": content, "reasoning_content": thought, "tool_calls": calls}
    new = Message.model_validate(
        {"role": "assistant", "content": None} | {key: value for key, value in given.items() if value}
    )
    return None if said([new]) == said([old]) else new


def changes_calls(session: Session, edit: Edit) -> bool:
    """If so, all later results belong to the old calls, and a later edit may assume others. It is not trained."""
    old = session.messages[edit.turn]
    try:
        new = corrected_turn(session, edit) or old
    except RecordError:
        return edit.action is not None
    before, after = (said([Message(role="assistant", tool_calls=turn.tool_calls)]) for turn in (old, new))
    return before != after


def _unlabelled(message: Message) -> Json:
    labels = {
        "is_bad_turn",
        "hint",
        "hint_candidates",
        "faulty_span",
        "faulty_span_skip",
        "curation",
        "weight",
        "rejected",
    }
    return message.model_dump(exclude_unset=True, exclude=labels)


def with_correction(session: Session, index: int, turn: Message) -> Json:
    """The history as it happened, as context, and then the corrected turn, which is preferred to the original.

    It ends there: whatever followed was observed after the old action.
    """
    history = [_unlabelled(m) | ({"weight": 0} if m.role == "assistant" else {}) for m in session.messages[:index]]
    corrected = _unlabelled(turn) | {"rejected": [_unlabelled(session.messages[index])]}
    fields = session.model_dump(exclude_unset=True, exclude={"messages", "curation"})
    fields |= {"curation": {"pseudonym_key": key}} if (key := (session.curation or {}).get("pseudonym_key")) else {}
    return fields | {"outcome": "success", "group": session.group or session.id, "messages": [*history, corrected]}
