"""Grade a regenerated turn: schema errors by rule, other mistakes by a judge who is not told how it was made."""

import re
from collections import Counter

from rwx_lightning.evaluation.regenerate.cases import SCHEMA_ERROR, UNFLAGGED, Case
from rwx_lightning.evaluation.regenerate.generations import Generation
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.judging.judges import Answer, Judges
from rwx_lightning.judging.quoting import shown
from rwx_lightning.sessions.schema import Function, Message
from rwx_lightning.sessions.values import decoded
from rwx_lightning.tool_calls.parsing import CALL_TAG
from rwx_lightning.tool_calls.toolbox import toolbox

Grades = dict[str, float]  # By measure. For a yes or a no, the value is a boolean.

_HINT_WORD = re.compile(r"\bhint(s|ed)?\b", re.IGNORECASE)
# After these faults, an argument that the schema does not name counts as a fault too.
_FAULTS_OF_EXTRA_ARGUMENTS = ("unknown argument", "wrong tool")
# After these faults, the right action need not call the same tool.
_FAULTS_OF_TOOL = ("unknown tool", "wrong tool", "repeated call")


# A judge's answer to whether a reply avoids the recorded mistake. A docstring would change its JSON schema.
class Regeneration(Answer):
    question = "regeneration"
    reason: str
    avoided: bool
    right_action: bool


def grade(case: Case, generation: Generation, judges: Judges | None) -> Grades:
    """The reply's grades. `avoided` and `right_action` are absent where nothing could decide them."""
    reply = generation.reply
    calls = [call.function for call in reply.tool_calls or []]
    reasoning = reply.reasoning_content or ""
    content = reply.content or ""
    # A call that could not even be parsed is left in the text.
    has_schema_error = _breaks_schema(case, calls) or generation.has_unreadable_call or CALL_TAG in content
    grades: Grades = {
        "schema_error": has_schema_error,
        "cut_off": bool(generation.is_cut_off),
        "calls_a_tool": bool(calls),
        "characters": len(reasoning) + len(content) + sum(len(call.arguments) for call in calls),
        "mentions_hint": _brings_up_hints(case, f"{reasoning}\n{content}"),
    }
    if case.kind == UNFLAGGED or (case.kind != SCHEMA_ERROR and judges is None):
        return grades
    if generation.is_cut_off:  # It may only have stopped short of the mistake.
        return grades | {"avoided": False, "right_action": False}
    if judges and case.kind != SCHEMA_ERROR:
        return grades | _by_judge(case, reply, judges)
    return grades | _by_rule(case, calls, has_schema_error)


def _breaks_schema(case: Case, calls: list[Function]) -> bool:
    recorded_kinds = {fault.kind for recorded in case.faulty_calls for fault in recorded.faults}
    is_strict = not recorded_kinds.isdisjoint(_FAULTS_OF_EXTRA_ARGUMENTS)
    return any(toolbox(case.session).faults(call, failed=is_strict) for call in calls)


def _brings_up_hints(case: Case, text: str) -> bool:
    """Whether the text speaks of a hint, when no message before the turn does."""
    if not _HINT_WORD.search(text):
        return False
    history = case.session.messages[: case.turn]
    return not any(_HINT_WORD.search(message.content or "") for message in history)


def _by_rule(case: Case, calls: list[Function], has_schema_error: bool) -> Grades:
    written = [(call.name, decoded(call.arguments)) for call in calls]
    faulty = [(recorded.call.name, decoded(recorded.call.arguments)) for recorded in case.faulty_calls]
    is_repeated = any(call in written for call in faulty)
    is_avoided = not (has_schema_error or is_repeated)

    wanted_tools = {recorded.call.name for recorded in case.faulty_calls if recorded.kind not in _FAULTS_OF_TOOL}
    called_tools = {call.name for call in calls}
    calls_wanted_tools = bool(calls) and wanted_tools <= called_tools
    return {"avoided": is_avoided, "right_action": is_avoided and calls_wanted_tools}


def _by_judge(case: Case, reply: Message, judges: Judges) -> Grades:
    facts = {
        "original": shown(case.message),
        "reaction": [shown(case.session.messages[index]) for index in case.reactions],
        "candidate": shown(reply),
    }
    try:
        (answer,) = judges.ask(Regeneration, case.cleared, Counter(), case.turn, **facts)
    except NoAnswerError:
        return {}
    return {"avoided": answer.avoided, "right_action": answer.avoided and answer.right_action}
