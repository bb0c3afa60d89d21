"""Label the sessions that come of an edit: flags and hints on the original, and the privacy mark on a correction."""

from rwx_lightning.corrections.lessons import Lesson
from rwx_lightning.privacy.gate import mark_cleared, was_cleared
from rwx_lightning.privacy.scan import scan_text
from rwx_lightning.sessions.hinting import BY_RULE
from rwx_lightning.sessions.schema import Json, Message, Session

# The lessons of each turn that anyone edited, by its index. A turn whose edits cannot be trained on has none.
LessonsByTurn = dict[int, list[Lesson]]


def flagged_original(session: Session, lessons: LessonsByTurn) -> Json:
    """The original, with everyone's edited turns flagged. There is one copy, so none has an edited turn unflagged."""
    messages = list(session.messages)
    for index, turn_lessons in lessons.items():
        messages[index] = _flagged_turn(messages[index], turn_lessons)
    outcome = "success" if session.outcome == "success" else "failure"
    changes = {"messages": messages, "outcome": outcome, "group": session.group or session.id}
    return session.model_copy(update=changes).model_dump(exclude_unset=True)


def _flagged_turn(turn: Message, lessons: list[Lesson]) -> Message:
    changes: Json = {"is_bad_turn": True}
    labels = turn.curation or []
    hints = list(dict.fromkeys(lesson.hint for lesson in lessons if lesson.hint))
    if hints:
        # A person's hint replaces a rule's, and does not have to pass the check on hints by rule.
        labels = [label for label in labels if label.get("basis") != BY_RULE]
        changes |= {"hint": hints[0], "hint_candidates": hints, "faulty_span": lessons[0].faulty_span}
        if turn.faulty_span_skip:
            changes["faulty_span_skip"] = None
    changes["curation"] = [*labels, {"source": "edit", "kind": "edited by a person"}]
    return turn.model_copy(update=changes)


def cleared_like(original: Session, correction: Json, turn: Message) -> Json:
    """A correction of a cleared session is cleared too, unless the person wrote personal data that was not in it."""
    if not was_cleared(original):
        return correction
    written = turn.model_dump_json(include={"content", "reasoning_content", "tool_calls"})
    if any(value not in original.line().decode() for value in scan_text(written)):
        return correction
    session = Session.model_validate(correction)
    mark_cleared(session)
    return session.model_dump(exclude_unset=True)
