"""Grade a regenerated turn: schema errors by rule, other mistakes by a judge who is not told how it was made."""

import re
from collections import Counter

from rwx_lightning.evaluation.mistakes import BY_RULE, UNFLAGGED, Case
from rwx_lightning.judging.endpoint import NoAnswerError
from rwx_lightning.judging.judges import Answer, Judges
from rwx_lightning.judging.quoting import shown
from rwx_lightning.sessions.schema import Message
from rwx_lightning.sessions.values import decoded
from rwx_lightning.tool_calls.toolbox import toolbox

_HINT = re.compile(r"\bhint(s|ed)?\b", re.IGNORECASE)


class Regeneration(Answer):
    question = "regeneration"
    reason: str
    avoided: bool
    right_action: bool


def grade(case: Case, reply: Message, judges: Judges | None) -> dict[str, float]:
    """`avoided` and `right_action` are absent where nothing could decide them."""
    session, calls = case.cleared.session, [call.function for call in reply.tool_calls or []]
    is_strict = any(
        fault.kind in ("unknown argument", "wrong tool") for call in case.faulty_calls for fault in call.faults
    )
    # A call that could not even be parsed is left in the text.
    is_faulty = any(toolbox(session).faults(call, is_strict) for call in calls) or "<tool_call>" in (
        reply.content or ""
    )
    text = f"{reply.reasoning_content or ''}\n{reply.content or ''}"
    is_spoken_of = any(_HINT.search(message.content or "") for message in session.messages[: case.turn])
    grades: dict[str, float] = {
        "schema_error": is_faulty,
        "calls_a_tool": bool(calls),
        "characters": len(text) - 1 + sum(len(call.arguments) for call in calls),
        "mentions_hint": bool(_HINT.search(text)) and not is_spoken_of,
    }
    if case.kind == BY_RULE:
        made = [(call.name, decoded(call.arguments)) for call in calls]
        is_repeated = any((old.call.name, decoded(old.call.arguments)) in made for old in case.faulty_calls)
        wanted = {
            old.call.name
            for old in case.faulty_calls
            if old.kind not in ("unknown tool", "wrong tool", "repeated call")
        }
        avoided = not (is_faulty or is_repeated)
        return grades | {
            "avoided": avoided,
            "right_action": avoided and bool(calls) and wanted <= {c.name for c in calls},
        }
    if judges is None or case.kind == UNFLAGGED:
        return grades
    facts = {
        "original": shown(session.messages[case.turn]),
        "reaction": [shown(session.messages[number]) for number in case.reactions],
        "candidate": shown(reply),
    }
    try:
        (answer,) = judges.ask(Regeneration, case.cleared, Counter(), case.turn, **facts)
    except NoAnswerError:
        return grades
    return grades | {"avoided": answer.avoided, "right_action": answer.avoided and answer.right_action}
