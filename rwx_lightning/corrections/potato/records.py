"""Apply one person's annotation to one trace. The result is a record, in the form that Potato's exporter gives it."""

import copy
import json
from typing import Any

from rwx_lightning.logs.formats.potato.edits import same_text
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded

_EXPORTED_FIELDS = ("original_text", "edited_text", "edit_distance_chars", "edit_distance_words", "reason")


def trace_in(item: Json, task: Any, scheme: Json) -> Json:
    """The trace of an item of the project's data file, whose fields `scheme` names."""
    trace = {"task": task, "steps": item.get(scheme.get("steps_key", "steps"), [])}
    answer_key = _answer_key(scheme)
    if item.get(answer_key) is not None:
        trace[answer_key] = item[answer_key]
    return trace


def _answer_key(scheme: Json) -> str:
    return scheme.get("final_answer_key", "final_answer")


def record_of(trace_id: str, annotator: str, original: Json, scheme: Json, annotation: Json) -> Json:
    answer_key = _answer_key(scheme)
    answer_edit: Json = (annotation.get("final_answer") or {}) | {"step_index": None, "field": answer_key}
    corrected = copy.deepcopy(original)
    edits = []
    for edit in [*annotation.get("steps", []), answer_edit]:
        if not edit.get("edited") or same_text(edit["original_text"], edit["edited_text"]):
            continue
        holder, key = _edited_place(corrected, edit, answer_key)
        if not _was_shown(holder, key, edit["original_text"]):
            raise ValueError(f"trace {trace_id!r} has changed since {annotator!r} edited it")
        holder[key] = edit["edited_text"]
        exported = {field: edit.get(field, "") for field in _EXPORTED_FIELDS}
        edits.append({"step_index": edit["step_index"], "field": edit["field"]} | exported)

    return {
        "trace_id": trace_id,
        "annotator": annotator,
        "task": original["task"],
        "original_trace": original,
        "corrected_trace": corrected,
        "edits": edits,
        "n_edits": len(edits),
        "total_edit_distance": sum(edit["edit_distance_chars"] for edit in edits),
    }


def _edited_place(trace: Json, edit: Json, answer_key: str) -> tuple[Any, Any]:
    """The dict or list that holds the edited text, and the text's key or index in it."""
    index = edit["step_index"]
    if index is None:
        return trace, answer_key
    steps = trace["steps"]
    if index < len(steps) and isinstance(steps[index], dict):
        return steps[index], edit["field"]
    return steps, index  # A step may be a bare string.


def _was_shown(holder: Any, key: Any, shown: str) -> bool:
    """Whether the value there is still the one that the editor showed. It shows any value but a string as JSON."""
    try:
        value = holder[key]
    except LookupError:
        return False
    if value is None:
        return shown == ""
    if isinstance(value, str):
        return same_text(value.replace("\0", ""), shown)
    return decoded(shown) in (value, json.dumps(value))
