"""Find `opted_out` wherever a record carries it, but not in what a user, a model or a tool said."""

from typing import Any

from rwx_lightning.sessions.calls import IDS_RECUR, Call, Item, ToolStatus, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded, is_true

OPTED_OUT = "opted_out"

_SPELLINGS = (OPTED_OUT, "optedOut", "OPTED_OUT")
# The fields that hold what was said. Messages under `input` or `output` are looked at once they have been read.
_SAID = {
    *("content", "parts", "other_parts", "text", "value", "message", "prompt", "completion", "input", "output"),
    *("arguments", "args", "action", "tool_args", "tool_call_args", "tool_input", "tools", "functions"),
    *("result", "observation", "artifact", "structuredContent", "tool_result", "tool_response", "tool_output"),
}


def mentions_opt_out(record: bytes) -> bool:
    """A quick test of the record's text, which spares nearly every record the search of `opts_out`."""
    return any(record.rfind(spelling.encode()) >= 0 for spelling in _SPELLINGS)  # A third quicker than `in`.


def opts_out(value: Any) -> bool:
    """Whether the value holds a true `opted_out` at any depth, also in JSON that is held as a string."""
    if isinstance(value, str) and any(spelling in value for spelling in _SPELLINGS):
        value = decoded(value)
    if isinstance(value, list):
        return any(map(opts_out, value))
    if not isinstance(value, dict):
        return False
    attribute = value.get("key", value.get("name"))  # Spans and scores write `{"key": "opted_out", "value": true}`.
    if attribute in _SPELLINGS and is_true(value.get("value")):
        return True
    return any(_field_opts_out(key, field) for key, field in value.items())


def _field_opts_out(key: str, value: Any) -> bool:
    name = str(key).rpartition(".")[2]  # Spans flatten their fields: `langfuse.trace.metadata.opted_out`.
    if name in _SPELLINGS:
        return is_true(value)
    if name == "tags" and isinstance(value, list) and OPTED_OUT in value:
        return True
    return name not in _SAID and opts_out(value)


def _fields(item: Json | Call | Trace) -> Json:
    if isinstance(item, dict):
        return item
    return item.fields


def carries_opt_out(item: Json | Call | Trace) -> bool:
    if isinstance(item, Call):
        return opts_out([item.fields, item.messages, item.reply])
    return opts_out(_fields(item))


def flag_opt_outs(items: list[Item], record_opts_out: bool) -> None:
    """Set `opted_out` on the items of one record that it holds for.

    In a batch of traces, an opt-out holds only for the items that carry it. It holds for all of them in two cases: the
    record has one that no item kept, or the items are parts of one run, such as an agent and its sub-agents.
    """
    candidates = [item for item in items if not isinstance(item, ToolStatus)]
    opted_out = [item for item in candidates if carries_opt_out(item)]
    is_one_run = any(IDS_RECUR in _fields(item) for item in opted_out)
    was_lost = record_opts_out and not opted_out
    if is_one_run or was_lost:
        opted_out = candidates
    for item in opted_out:
        _fields(item)[OPTED_OUT] = True
