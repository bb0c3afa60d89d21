"""Count what a session holds, for the table that ends a command."""

from collections import Counter

from rwx_lightning.sessions.schema import PROMPT_ROLES, Session
from rwx_lightning.sessions.tool_schemas import function_of

CALLS_WITHOUT_SCHEMA = "tool calls with no schema"
WITHOUT_SYSTEM_PROMPT = "sessions with no system prompt"
UNREAD = "parts of records set aside: "  # The start of the count of each reason.

_LONGEST_PART_TYPE_SHOWN = 40


def count_session(session: Session, counts: Counter[str]) -> None:
    turns = 0
    called: list[str] = []
    statuses = []
    other_parts = []
    for message in session.messages:
        if message.role == "tool":
            statuses.append(message.is_error)
        elif message.role == "assistant":
            turns += 1
            for call in message.tool_calls or ():
                called.append(call.function.name)
        if message.other_parts:
            other_parts += message.other_parts

    counts["sessions"] += 1
    counts["sessions with a user id"] += 1 if session.user_id else 0  # A count of 0 is shown too.
    counts["assistant turns"] += turns
    counts["tool calls"] += len(called)
    counts["tool results"] += len(statuses)
    counts["tool results with a status"] += len(statuses) - statuses.count(None)
    counts["tool errors"] += statuses.count(True)
    if called:
        declared = {str(function_of(tool).get("name")) for tool in session.tools or ()}
        if not declared.issuperset(called):
            counts[CALLS_WITHOUT_SCHEMA] += sum(name not in declared for name in called)
    if session.messages and session.messages[0].role not in PROMPT_ROLES:
        counts[WITHOUT_SYSTEM_PROMPT] += 1
    for part in other_parts:
        part_type = str(part.get("type"))[:_LONGEST_PART_TYPE_SHOWN]
        counts[f"parts that cannot be trained on: {part_type}"] += 1
