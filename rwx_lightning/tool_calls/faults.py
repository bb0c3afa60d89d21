"""What can be said of a session's calls by rule: which choice was wrong, or that a failure was nobody's fault."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rwx_lightning.sessions.schema import Function, Message, Session
from rwx_lightning.sessions.values import decoded, json_object
from rwx_lightning.tool_calls.error_messages import masked_message
from rwx_lightning.tool_calls.excuses import nobodys_fault
from rwx_lightning.tool_calls.look_ups import with_look_ups
from rwx_lightning.tool_calls.suppliers import Suppliers, replay
from rwx_lightning.tool_calls.toolbox import Fault, Toolbox, quote_name, toolbox

OTHER = "other"  # The kind of a failure that no rule explains.
REPEATED = "repeated call"

_STATUS_FIELD = re.compile(r"err|fail|status|message|msg|detail|reason|^(ok|success|code|result)$", re.IGNORECASE)
_UNSET: tuple[object, ...] = (None, "", [], {})
_COMPLAINT = re.compile(
    r"error|exception|fail|invalid|unknown|unsupported|unexpected|unrecogni[sz]ed|reject|missing|required|wrong"
    r"|\b(bad|must|should|allowed|valid|one of|expected|cannot|unable|not|no such|usage|(ok|success) false)\b|n't\b",
    re.IGNORECASE,
)
_COMPLAINT_WITHIN = 300  # A tool complains in the first characters of its result.
_WORDS_IN_A_NOTE = 8  # At least.
_COMMON = 3  # Failures of one tool with one message.


class CheckedCall(NamedTuple):
    """One tool call of a session, with what the rules make of it."""

    turn: int  # The index of the message that makes the call.
    call: Function
    call_id: str
    result: int | None  # The index of the message that answers it.
    failed: bool | None  # None means that no status is known.
    kind: str | None  # That of the first fault or, for a failure with no fault, its excuse or `OTHER`.
    faults: list[Fault]


def worked(result: Message | None) -> bool:
    """Whether a call evidently worked: by its status or, with none, because the result makes no complaint."""
    if result is None:
        return False
    if result.is_error is not None:
        return not result.is_error
    content = decoded(result.content or "")
    if isinstance(content, list):  # It lists records, or a validator's complaints. The first shows which.
        if not (content and isinstance(content[0], dict)):
            return True
        content = content[0]
    if isinstance(content, dict):  # A record may say anything. Only these fields speak of the call.
        status_keys = [key for key, value in content.items() if _STATUS_FIELD.search(key) and value not in _UNSET]
        content = " ".join(f"{key} {content[key]}" for key in status_keys)
    return not _COMPLAINT.search(str(content)[:_COMPLAINT_WITHIN])


class _Departure(NamedTuple):
    """One way to depart from a tool's schema. It holds no session text."""

    tool: str
    hint: str  # It names the argument and the rule.
    value_digest: str


def _departure(call: Function, fault: Fault) -> _Departure:
    if fault.kind == "missing argument":
        value = ""
    elif fault.kind == "type":
        value = re.sub(r"\d+", "0", fault.quote.span)  # A tool that takes "6" takes "7" too, but not "six".
    else:
        value = fault.quote.span
    return _Departure(call.name, fault.hints[0], _digest(value))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class Precedents:
    """What the other calls in a log tell of one that failed."""

    def __init__(self) -> None:
        self.suppliers = Suppliers()
        self._tolerated: set[_Departure] = set()
        self._failures: Counter[tuple[str, str]] = Counter()  # By tool, and by a digest of the masked message.

    def learn(self, session: Session) -> None:
        self.suppliers.learn(session)
        tools = toolbox(session)
        for _, call, result in session.results():
            if call is None:
                continue
            if result.is_error:
                message = masked_message(result.content or "", call.function)
                self._failures[call.function.name, _digest(message)] += 1
                continue
            faults = tools.faults(call.function, failed=True)
            if faults and worked(result):
                self._tolerated.update(_departure(call.function, fault) for fault in faults)

    def tolerates(self, call: Function, fault: Fault) -> bool:
        """Whether the tool has accepted this departure from its schema, which is then not why the call failed."""
        return _departure(call, fault) in self._tolerated

    def is_common(self, tool: str, message: str) -> bool:
        """Whether the tool often fails with this masked message."""
        return self._failures[tool, _digest(message)] >= _COMMON


def checked_calls(session: Session, precedents: Precedents | None = None) -> Iterator[CheckedCall]:
    """Check every call, in order. One that evidently worked has no fault, whatever its schema says.

    With `precedents`, a wrong id is blamed on the look-up that would have given the right one.
    """
    tools = toolbox(session)
    index_of = {id(message): index for index, message in enumerate(session.messages)}
    result_of = {id(call): result for _, call, result in session.results()}
    failed_last_turn: set[tuple[str, str]] = set()
    for turn, message, told in replay(session):
        failed_this_turn = set()
        for call in message.tool_calls or []:
            function = call.function
            result = result_of.get(id(call))
            failed = result.is_error if result else None
            excuse = nobodys_fault(result) if result and failed else None
            is_unexcused_failure = failed and not excuse

            faults = _schema_faults(function, result, excuse, tools, precedents)
            if precedents and (faults or is_unexcused_failure):
                faults = with_look_ups(function, result, faults, tools, precedents.suppliers, told)
            if is_unexcused_failure:
                unspaced_call = function.name, "".join(function.arguments.split())
                failed_this_turn.add(unspaced_call)
                if not faults and unspaced_call in failed_last_turn:
                    faults = [_repeated_call(function)]

            kind = _kind(faults, failed, excuse)
            yield CheckedCall(turn, function, call.id, index_of.get(id(result)), failed, kind, faults)
        # Only a repeat in the very next turn is a fault. After the user or another turn, trying again may be right.
        if message.role != "tool" and not _only_thinks(message, result_of, failed_last_turn):
            failed_last_turn = failed_this_turn


def _only_thinks(turn: Message, result_of: dict[int, Message], failed: set[tuple[str, str]]) -> bool:
    """Whether a turn only writes itself a note: one passage of prose, to another tool, which answers nothing."""
    if not failed or len(turn.tool_calls or []) != 1:
        return False
    (call,) = turn.tool_calls or []
    result = result_of.get(id(call))
    if result is None or result.is_error or (result.content or "").strip():
        return False
    if any(call.function.name == tool for tool, _ in failed):
        return False
    match list((json_object(call.function.arguments) or {}).values()):
        case [str(note)]:
            return len(note.split()) >= _WORDS_IN_A_NOTE
        case _:
            return False


def _schema_faults(
    call: Function, result: Message | None, excuse: str | None, tools: Toolbox, precedents: Precedents | None
) -> list[Fault]:
    """The call's departures from its schema, without those that the result or the rest of the log shows harmless."""
    if result and result.is_error is False:
        return []
    faults = tools.faults(call, failed=bool(result and result.is_error))
    if not faults or worked(result):
        return []
    if precedents:
        faults = [fault for fault in faults if not precedents.tolerates(call, fault)]
    # An extra argument is a fault only because the call failed, and the excuse already explains that.
    if excuse and faults and not tools.faults(call, failed=False):
        return []
    return faults


def _repeated_call(call: Function) -> Fault:
    hint = f"The last {call.name} call failed. Act on its error: change the call, or tell the user."
    return Fault(REPEATED, (hint,), quote_name(call))


def _kind(faults: list[Fault], failed: bool | None, excuse: str | None) -> str | None:
    if faults:
        return faults[0].kind
    if failed:
        return excuse or OTHER
    return None
