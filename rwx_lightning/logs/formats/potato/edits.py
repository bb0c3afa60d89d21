"""Find the steps that a person changed in a trace, check each, and make it into a turn and then a session."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from rwx_lightning.logs.formats.potato.actions import Parameters, read_action
from rwx_lightning.logs.formats.potato.traces import argument_names, steps_of, turn_indexes
from rwx_lightning.sessions.schema import Function, Json, Message, Session, ToolCall
from rwx_lightning.sessions.tool_schemas import parameters_by_name
from rwx_lightning.sessions.values import RecordError, said
from rwx_lightning.tool_calls.toolbox import toolbox

_LABELS = {
    "is_bad_turn",
    "hint",
    "hint_candidates",
    "faulty_span",
    "faulty_span_skip",
    "curation",
    "weight",
    "rejected",
}


class Edit(NamedTuple):
    """One person's change to one turn."""

    step: int  # Its place in the trace, where the final answer comes after the last step.
    turn: int  # Its place among the session's messages.
    thought: str | None  # The new text, or None if it is unchanged.
    action: str | None  # Likewise.


def same_text(first: str, second: str) -> bool:
    """Equal but for what a browser's text box does: it changes line endings, and drops a leading one."""
    return first.strip().splitlines() == second.strip().splitlines()


def edits_of(session: Session, original: Json, corrected: Json, action_key: str | None = None) -> Iterator[Edit]:
    """The differences between the original trace of a session and a corrected one."""
    old_steps = steps_of(original, action_key)
    new_steps = steps_of(corrected, action_key)
    turns = turn_indexes(session)
    if not len(old_steps) == len(new_steps) == len(turns):
        raise RecordError("the original and the corrected trace have different numbers of steps")
    for step, (turn, old, new) in enumerate(zip(turns, old_steps, new_steps, strict=True)):
        thought = _if_changed(old.thought, new.thought)
        action = _if_changed(old.action, new.action)
        if thought is not None or action is not None:
            yield Edit(step, turn, thought, action)


def _if_changed(old: str, new: str) -> str | None:
    return None if same_text(old, new) else new


def corrected_turn(session: Session, edit: Edit, logged_tools: Collection[str] = ()) -> Message | None:
    """The turn after an edit, or None if it says what the original did.

    Raises RecordError for a turn that should not be taught: an empty one, or one with a faulty call.
    `logged_tools` names the tools in the whole log, which stand in for those of a session that lists none.
    """
    old = session.messages[edit.turn]
    content, functions = _words_and_calls(session, edit, logged_tools)
    if not content and not functions:
        raise RecordError("the corrected turn is empty")
    for function in functions:
        if logged_tools and not session.tools:
            _check_name(function.name, logged_tools)
        for fault in toolbox(session).faults(function, failed=True):
            cause = fault.hints[0].removesuffix(".")
            raise RecordError(f"the corrected call breaks its schema ({fault.kind}): {cause}")

    thought = old.reasoning_content
    if edit.thought is not None:
        thought = edit.thought.strip()
    fields: Json = {"role": "assistant", "content": content or None}
    if thought:
        fields["reasoning_content"] = thought
    if functions:
        # Each id has nine letters and digits, as Mistral's templates demand.
        fields["tool_calls"] = [
            ToolCall(id=f"e{edit.turn:05}{number:03}", type="function", function=function)
            for number, function in enumerate(functions)
        ]
    new = Message.model_validate(fields)
    if said([new]) == said([old]):
        return None
    return new


def _check_name(name: str, logged_tools: Collection[str]) -> None:
    if name in logged_tools:
        return
    cause = f"the corrected call names an unknown tool: the log has no {name}"
    for nearest in get_close_matches(name, logged_tools, n=1):
        cause += f", but has {nearest}"
    raise RecordError(f"{cause}. If the name is right, collect with tools=FILE")


def _words_and_calls(session: Session, edit: Edit, logged_tools: Collection[str]) -> tuple[str | None, list[Function]]:
    old = session.messages[edit.turn]
    if edit.action is None:
        return old.content, [call.function for call in old.tool_calls or []]
    old_words = old.content or ""
    tools = _known_tools(session, logged_tools)
    words, functions = read_action(edit.action, tools, bool(old.tool_calls), old_words)
    if same_text(words, old_words):
        return old.content, functions  # The original's spacing is kept.
    return words, functions


def tools_named_in(session: Session) -> set[str]:
    """The tools that a session lists, and those that it calls."""
    called = {call.function.name for message in session.messages for call in message.tool_calls or []}
    return called | parameters_by_name(session.tools or []).keys()


def _known_tools(session: Session, logged_tools: Collection[str]) -> Parameters:
    """Only those that the session lists have known parameters."""
    names = tools_named_in(session)
    if not session.tools:
        names.update(logged_tools)
    unlisted: Parameters = {name: [] for name in names}
    return unlisted | argument_names(session.tools)


def changes_calls(session: Session, edit: Edit, logged_tools: Collection[str] = ()) -> bool:
    """Whether an edit changes its turn's calls, in which case no later edit of the trace is trained.

    The results that follow belong to the old calls, but the person may have had the new calls' results in mind.
    """
    try:
        new = corrected_turn(session, edit, logged_tools)
    except RecordError:
        return edit.action is not None
    if new is None:
        return False
    old_calls = Message(role="assistant", tool_calls=session.messages[edit.turn].tool_calls)
    new_calls = Message(role="assistant", tool_calls=new.tool_calls)
    return said([old_calls]) != said([new_calls])


def with_correction(session: Session, index: int, turn: Message) -> Json:
    """A session of the history as it happened, as context, and then the corrected turn, preferred to the original.

    It ends there, since whatever followed was observed after the old action.
    """
    history = []
    for message in session.messages[:index]:
        context = _unlabelled(message)
        if message.role == "assistant":
            context["weight"] = 0
        history.append(context)
    corrected = _unlabelled(turn) | {"rejected": [_unlabelled(session.messages[index])]}

    fields = session.model_dump(exclude_unset=True, exclude={"messages", "curation"})
    # Of what `curate` noted, only the key of the hashed ids holds for the new session too.
    if pseudonym_key := (session.curation or {}).get("pseudonym_key"):
        fields["curation"] = {"pseudonym_key": pseudonym_key}
    return fields | {"outcome": "success", "group": session.group or session.id, "messages": [*history, corrected]}


def _unlabelled(message: Message) -> Json:
    return message.model_dump(exclude_unset=True, exclude=_LABELS)
