"""Read what people did in a Potato project, from its raw annotations or else its export, as the export's records."""

import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rwx_lightning.corrections.edits import same_text
from rwx_lightning.corrections.traces import RESULT_KEYS, THOUGHT_KEYS
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.logs.sources import raw_records
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded

EXPORT = "trajectory_corrections.json"

_KEPT = ("original_text", "edited_text", "edit_distance_chars", "edit_distance_words", "reason")


class Work(NamedTuple):
    records: list[Json]
    untouched: int  # Traces that nobody has annotated.
    items: dict[str, Json]  # By id. An export has none.
    action_key: str | None = None
    export: Path | None = None  # The file that it was read from, if not from raw annotations.


def _loaded(path: Path, parse: Any = json.loads) -> Any:
    with blaming(f"input: cannot read {path}", "repair it"):
        return parse(path.read_bytes())


def read_work(path: Path) -> Work:
    """`path` is a project's folder or its config, or an export's folder or file."""
    files = [path] if path.is_file() else sorted([*path.glob("*.y*ml"), *path.glob("configs/*.y*ml")])
    configs = {
        file: _loaded(file, yaml.safe_load)
        for file in files
        if file.suffix in (".yaml", ".yml") and b"trajectory_edit" in file.read_bytes()
    }
    projects = {file: config for file, config in configs.items() if _schemes(config)}
    if len(projects) > 1:
        raise InputError(f"input: {path} has several Potato configs; name one.")
    for file, config in projects.items():
        with blaming(f"input: {file} is not a Potato project as Potato 2.12 writes it", "repair it"):
            if (work := _from_project(file, config)).records or not any(file.parent.rglob(EXPORT)):
                return work
    exports = [path] if path.suffix == ".json" and path.is_file() else sorted(path.rglob(EXPORT))
    if len(exports) != 1:
        found = "several exports" if exports else f"no Potato config with a trajectory_edit schema, and no {EXPORT}"
        raise InputError(f"input: {path} has {found}; name a project's folder, or one export.")
    export = _loaded(exports[0])
    with blaming(f"input: {exports[0]} is not Potato's export", f"name its {EXPORT}"):
        fields = {edit["field"] for one in export["records"] for edit in one["edits"] if edit["step_index"] is not None}
    if not export["records"]:
        raise InputError(
            f"input: {exports[0]} is empty, as Potato leaves it for most schemas; name the project's folder."
        )
    action_key = next(iter(sorted(fields - {*THOUGHT_KEYS, *RESULT_KEYS})), None) if "action" not in fields else None
    return Work(export["records"], export.get("n_untouched", 0), {}, action_key, exports[0])


def _schemes(config: Any) -> list[Json]:
    listed = config.get("annotation_schemes") or [] if isinstance(config, dict) else []
    return [one for one in listed if isinstance(one, dict) and one.get("annotation_type") == "trajectory_edit"]


def _from_project(file: Path, config: Json) -> Work:
    root, schemes = file.parent / config.get("task_dir", "."), {one["name"]: one for one in _schemes(config)}
    id_key, listed = config.get("item_properties", {}).get("id_key", "id"), config["data_files"]
    paths = [one["path"] if isinstance(one, dict) else one for one in ([listed] if isinstance(listed, str) else listed)]
    items = {str(item[id_key]): item for path in paths for item in (raw.parse() for raw in raw_records(root / path))}
    records, task_keys = [], ("task_description", "task", "text", config.get("item_properties", {}).get("text_key"))
    for state in sorted((root / config["output_annotation_dir"]).glob("*/user_state.json")):
        for user, name, scheme, value in _annotations(state):
            # A trace is gone from our own projects once its user has opted out.
            if scheme in schemes and name in items and str(value).strip():
                task = next((items[name][key] for key in task_keys if key in items[name]), "")
                records.append(_record(name, user, task, schemes[scheme], items[name], json.loads(value)))
    order = {name: number for number, name in enumerate(items)}
    records.sort(key=lambda record: order[record["trace_id"]])
    untouched = len(items.keys() - {record["trace_id"] for record in records})
    return Work(records, untouched, items, next(iter(schemes.values())).get("step_text_key"))


def _annotations(path: Path) -> Iterator[tuple[str, str, str, Any]]:
    """Each with its user, its trace and its schema."""
    state = _loaded(path)
    for name, labels in state.get("instance_id_to_label_to_value", {}).items():
        for label, value in labels:
            yield state.get("user_id", path.parent.name), name, label["schema"], value


def _record(name: str, user: str, task: Any, scheme: Json, item: Json, annotation: Json) -> Json:
    answer_key = scheme.get("final_answer_key", "final_answer")
    original = {"task": task, "steps": item.get(scheme.get("steps_key", "steps"), [])}
    original |= {} if item.get(answer_key) is None else {answer_key: item[answer_key]}
    corrected, edits = copy.deepcopy(original), []
    final: Json = (annotation.get("final_answer") or {}) | {"step_index": None, "field": answer_key}
    for edit in [*annotation.get("steps", []), final]:
        if not edit.get("edited") or same_text(edit["original_text"], edit["edited_text"]):
            continue
        holder, key = corrected, answer_key
        if (step := edit["step_index"]) is not None:
            holder, key = corrected["steps"], step
            if step < len(holder) and isinstance(holder[step], dict):
                holder, key = holder[step], edit["field"]
        if not _was_shown(holder, key, edit["original_text"]):
            raise ValueError(f"trace {name!r} has changed since {user!r} edited it")
        holder[key] = edit["edited_text"]
        edits.append({"step_index": step, "field": edit["field"]} | {key: edit.get(key, "") for key in _KEPT})
    return {
        "trace_id": name,
        "annotator": user,
        "task": task,
        "original_trace": original,
        "corrected_trace": corrected,
        "edits": edits,
        "n_edits": len(edits),
        "total_edit_distance": sum(edit["edit_distance_chars"] for edit in edits),
    }


def _was_shown(holder: Any, key: Any, shown: str) -> bool:
    try:
        value = holder[key]
    except LookupError:
        return False
    if not isinstance(value, str):
        return shown == "" if value is None else decoded(shown) in (value, json.dumps(value))
    return same_text(value.replace("\0", ""), shown)
