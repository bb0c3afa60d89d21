"""Trace a wrong id to its cause: the agent skipped the tool that supplies the id, or miscopied that tool's result."""

import re

from rwx_lightning.sessions.schema import Function, Json, Message
from rwx_lightning.sessions.spans import occurrences
from rwx_lightning.sessions.values import decoded, json_object
from rwx_lightning.tool_calls.suppliers import Suppliers, Told, texts_of
from rwx_lightning.tool_calls.toolbox import Fault, Toolbox, calling, in_text_order, quote_name, quote_value

UNKNOWN_ID = "unknown id"

_NOT_FOUND = re.compile(r"not[ _]found|no such|(not|n't) exist", re.IGNORECASE)
_INVALID = re.compile(r"unknown|invalid", re.IGNORECASE)


def with_look_ups(
    call: Function, result: Message | None, faults: list[Fault], tools: Toolbox, suppliers: Suppliers, told: Told
) -> list[Fault]:
    """The call's faults, once each value that a tool should have supplied is traced to its cause."""
    arguments = decoded(call.arguments)  # This also reads arguments that were wrongly written as a string.
    if not isinstance(arguments, dict):
        return faults
    is_well_formed = json_object(call.arguments) is not None
    error = ""
    if result and not faults:  # A fault against the schema would explain the failure already.
        error = result.content or ""

    for argument in dict.fromkeys([*arguments, *tools.required(call.name)]):
        supplier = suppliers.tool_for(call.name, argument)
        if supplier is None:
            continue
        if tools.schemas and supplier not in tools.schemas:  # This session could not have called it.
            continue
        texts = list(texts_of(arguments.get(argument)))
        if texts and all(map(told.tools_that_gave, texts)):  # The value was copied from a result.
            continue

        is_missing = argument not in arguments
        is_malformed = not is_well_formed or any(fault.argument == argument for fault in faults)
        is_invented = not all(map(told.holds, texts))
        if not (is_missing or is_malformed or is_invented or _says_not_found(error, argument)):
            continue  # The user may have given a sound id, for a call that failed for another reason.
        if not told.has_result_of(supplier):
            return [skipped_look_up(call, argument, supplier)]
        if is_well_formed and (is_malformed or is_invented):
            other_faults = [fault for fault in faults if fault.argument != argument]
            faults = [_miscopied(call, arguments, argument, supplier), *other_faults]
    return in_text_order(faults)


def _says_not_found(error: str, argument: str) -> bool:
    if _NOT_FOUND.search(error):
        return True
    return bool(_INVALID.search(error) and occurrences(argument, error))


def skipped_look_up(call: Function, argument: str, supplier: str) -> Fault:
    hints = f"You do not have the {argument} yet. Call {supplier} first, to get it.", *calling(supplier)
    return Fault("skipped look-up", hints, quote_name(call))


def _miscopied(call: Function, arguments: Json, argument: str, supplier: str) -> Fault:
    hints = (
        f"In the {call.name} call, {argument} must be copied from the result of {supplier}.",
        f'Set "{argument}" to the exact value that {supplier} returned.',
    )
    return Fault(UNKNOWN_ID, hints, quote_value(arguments, (argument,)), argument)
