"""What can be said of a session's calls by rule: which choice was wrong, or that a failure was nobody's fault."""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from rwx_lightning.sessions.schema import Function, Message, Session
from rwx_lightning.sessions.spans import occurrences
from rwx_lightning.sessions.values import decoded, json_object
from rwx_lightning.tool_calls.excuses import nobodys_fault
from rwx_lightning.tool_calls.suppliers import Suppliers, Told, replay, texts_of
from rwx_lightning.tool_calls.toolbox import Fault, Toolbox, calling, quote_name, quote_value, toolbox

OTHER = "other"

_STATUS_FIELD = re.compile(r"err|fail|status|message|msg|detail|reason|^(ok|success|code|result)$", re.IGNORECASE)
_UNSET: tuple[object, ...] = (None, "", [], {})
_COMPLAINT = re.compile(
    r"error|exception|fail|invalid|unknown|unsupported|unexpected|unrecogni[sz]ed|reject|missing|required|wrong"
    r"|\b(bad|must|should|allowed|valid|one of|expected|cannot|unable|not|no such|usage|(ok|success) false)\b|n't\b",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"not[ _]found|no such|(not|n't) exist", re.IGNORECASE)
_INVALID = re.compile(r"unknown|invalid", re.IGNORECASE)


class CheckedCall(NamedTuple):
    turn: int
    call: Function
    call_id: str
    result: int | None
    failed: bool | None
    kind: str | None  # Of the fault or the failure, if there is one.
    faults: list[Fault]


def _worked(result: Message | None) -> bool:
    """By its status or, with none, because the result makes no complaint."""
    if result is None or result.is_error is not None:
        return result is not None and not result.is_error
    content = decoded(result.content or "")
    if isinstance(content, list):  # Of records, or of a validator's complaints.
        content = content[0] if content and isinstance(content[0], dict) else ""
    if isinstance(content, dict):  # A record may say anything. Only these fields speak of the call.
        stated = [key for key, value in content.items() if _STATUS_FIELD.search(key) and value not in _UNSET]
        content = " ".join(f"{key} {content[key]}" for key in stated)
    return not _COMPLAINT.search(str(content)[:300])


class Precedents:
    """What a log's calls that worked tell of those that did not."""

    def __init__(self) -> None:
        self.suppliers = Suppliers()
        self._tolerated: set[tuple[str, ...]] = set()

    def learn(self, session: Session) -> None:
        self.suppliers.learn(session)
        tools = toolbox(session)
        for _, call, result in session.results():
            if call is None or result.is_error:
                continue
            if (faults := tools.faults(call.function, failed=True)) and _worked(result):
                self._tolerated.update(_departure(call.function, fault) for fault in faults)

    def tolerates(self, call: Function, fault: Fault) -> bool:
        """Whether the tool has accepted this departure from its schema, which is then not why the call failed."""
        return _departure(call, fault) in self._tolerated


def _departure(call: Function, fault: Fault) -> tuple[str, ...]:
    """The hint names the argument and the rule. A tool that takes "6" takes "7" too, but not "six"."""
    value = "" if fault.kind == "missing argument" else fault.quote.span
    if fault.kind == "type":
        value = re.sub(r"\d+", "0", value)
    return call.name, fault.hints[0], hashlib.sha256(value.encode(errors="replace")).hexdigest()


def checked_calls(session: Session, precedents: Precedents | None = None) -> Iterator[CheckedCall]:
    """Every call in order. One that evidently worked has no fault, whatever its schema says.

    With `precedents`, a wrong id is blamed on the look-up that would have given the right one.
    """
    tools, places = toolbox(session), {id(message): index for index, message in enumerate(session.messages)}
    results = {id(call): result for _, call, result in session.results()}
    just_failed: set[tuple[str, str]] = set()
    for turn, message, told in replay(session):
        failing, has_succeeded = set(), False
        for call in message.tool_calls or []:
            result, function = results.get(id(call)), call.function
            failed = result.is_error if result else None
            faults = [] if failed is False else tools.faults(function, bool(failed))
            if faults and _worked(result):
                faults = []
            if precedents:
                faults = [fault for fault in faults if not precedents.tolerates(function, fault)]
            excuse = nobodys_fault(result) if result and failed else None
            if excuse and faults and not tools.faults(function):
                faults = []
            if precedents and (faults or (failed and not excuse)):
                faults = _with_look_ups(function, result, faults, tools, precedents.suppliers, told)
            same = function.name, "".join(function.arguments.split())
            if failed and not (faults or excuse) and same in just_failed:
                hint = f"The last {function.name} call failed. Act on its error: change the call, or tell the user."
                faults = [Fault("repeated call", (hint,), quote_name(function))]
            kind = faults[0].kind if faults else (excuse or OTHER) if failed else None
            failing |= {same} if failed and not excuse else set()
            has_succeeded |= not failed
            yield CheckedCall(turn, function, call.id, places.get(id(result)), failed, kind, faults)
        # After the user has spoken or another call has worked, trying again may be right.
        if message.role != "tool":
            just_failed = set() if has_succeeded and not failing else failing


def _with_look_ups(
    call: Function, result: Message | None, faults: list[Fault], tools: Toolbox, suppliers: Suppliers, told: Told
) -> list[Fault]:
    """The call's faults, once each value that a tool should have supplied is traced to its cause."""
    arguments = decoded(call.arguments)  # Also those that were written as a string.
    if not isinstance(arguments, dict):
        return faults
    is_well_formed = json_object(call.arguments) is not None
    error = result.content or "" if result and not faults else ""  # A broken schema explains the failure already.
    for argument in dict.fromkeys([*arguments, *tools.required(call.name)]):
        supplier = suppliers.tool_for(call.name, argument)
        if supplier is None or (tools.schemas and supplier not in tools.schemas):
            continue
        texts = list(texts_of(arguments.get(argument)))
        if texts and all(map(told.tools_that_gave, texts)):
            continue
        is_missing = argument not in arguments
        is_malformed = not is_well_formed or any(fault.argument == argument for fault in faults)
        is_invented = not all(map(told.holds, texts))
        is_not_found = _NOT_FOUND.search(error) or (_INVALID.search(error) and occurrences(argument, error))
        # The user may have given a sound id, for a call that failed for another reason.
        if not (is_missing or is_malformed or is_invented or is_not_found):
            continue
        if not told.has_result_of(supplier):
            first = f"You do not have the {argument} yet. Call {supplier} first, to get it."
            return [Fault("skipped look-up", (first, *calling(supplier)), quote_name(call))]
        if is_well_formed and (is_malformed or is_invented):
            hints = (
                f"In the {call.name} call, {argument} must be copied from the result of {supplier}.",
                f'Set "{argument}" to the exact value that {supplier} returned.',
            )
            copied_wrongly = Fault("unknown id", hints, quote_value(arguments, [argument]), argument)
            faults = [copied_wrongly, *(fault for fault in faults if fault.argument != argument)]
    return sorted(faults, key=lambda fault: -len(fault.quote.rest))
