"""Read what people did in a Potato project, from its raw annotations or else from its export."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rwx_lightning.corrections.potato.config import LAST_PAGE_ID
from rwx_lightning.corrections.potato.exports import EXPORT
from rwx_lightning.corrections.potato.records import record_of, trace_in
from rwx_lightning.errors import InputError, blaming
from rwx_lightning.logs.formats.potato.traces import RESULT_KEYS, THOUGHT_KEYS
from rwx_lightning.logs.sources import raw_records
from rwx_lightning.sessions.schema import Json


class Work(NamedTuple):
    """All that people did in a project."""

    records: list[Json]  # One for each trace and person who annotated it.
    untouched: int  # How many traces nobody has annotated.
    items: dict[str, Json]  # The lines of the project's data files, by id. An export has none.
    traces: dict[str, Json]  # The same, as Potato would export them.
    action_key: str | None = None  # What the steps call their action, if that is known.
    export: Path | None = None  # The file that the work was read from, if not from raw annotations.


class _Annotation(NamedTuple):
    """One answer in a person's `user_state.json`."""

    annotator: str
    trace_id: str
    scheme: str
    value: Any  # For a `trajectory_edit` scheme, the edits as JSON text.


def read_work(path: Path) -> Work:
    """`path` is a project's folder or its config, or an export's folder or file."""
    configs = _configs_in(path)
    if len(configs) > 1:
        raise InputError(f"input: {path} has several Potato configs; name one.")
    for file, config in configs.items():
        with blaming(f"input: {file} is not a Potato project as Potato 2 writes it", "repair it"):
            work = _from_project(file, config)
            # A project may have been handed over with its export, but without its raw annotations.
            if work.records or not any(file.parent.rglob(EXPORT)):
                return work
    return _from_export(_only_export_in(path))


def _loaded(path: Path, parse: Callable[[bytes], Any] = json.loads) -> Any:
    with blaming(f"input: cannot read {path}", "repair it"):
        return parse(path.read_bytes())


def _configs_in(path: Path) -> dict[Path, Json]:
    """The Potato configs there that have a `trajectory_edit` scheme. Other YAML files are not parsed."""
    files = [path]
    if not path.is_file():
        files = sorted([*path.glob("*.y*ml"), *path.glob("configs/*.y*ml")])
    configs = {}
    for file in files:
        if file.suffix in (".yaml", ".yml") and b"trajectory_edit" in file.read_bytes():
            config = _loaded(file, yaml.safe_load)
            if _edit_schemes(config):
                configs[file] = config
    return configs


def _edit_schemes(config: Any) -> list[Json]:
    if not isinstance(config, dict):
        return []
    schemes = [scheme for scheme in config.get("annotation_schemes") or [] if isinstance(scheme, dict)]
    return [scheme for scheme in schemes if scheme.get("annotation_type") == "trajectory_edit"]


def _from_project(config_file: Path, config: Json) -> Work:
    root = config_file.parent / config.get("task_dir", ".")
    schemes = {scheme["name"]: scheme for scheme in _edit_schemes(config)}
    items = _items(root, config)

    records = []
    for annotation in _annotations_in(root / config["output_annotation_dir"]):
        # A trace is gone from our own projects once its user has opted out.
        if annotation.scheme not in schemes or annotation.trace_id not in items or not str(annotation.value).strip():
            continue
        item = items[annotation.trace_id]
        scheme = schemes[annotation.scheme]
        trace = trace_in(item, _task_of(item, config), scheme)
        edits = json.loads(annotation.value)
        records.append(record_of(annotation.trace_id, annotation.annotator, trace, scheme, edits))

    position = {trace_id: number for number, trace_id in enumerate(items)}
    records.sort(key=lambda record: position[record["trace_id"]])
    untouched = items.keys() - {record["trace_id"] for record in records}
    first_scheme, *_ = schemes.values()
    traces = {trace_id: trace_in(item, _task_of(item, config), first_scheme) for trace_id, item in items.items()}
    return Work(records, len(untouched), items, traces, action_key=first_scheme.get("step_text_key"))


def _items(root: Path, config: Json) -> dict[str, Json]:
    id_key = config.get("item_properties", {}).get("id_key", "id")
    data_files = config["data_files"]
    if isinstance(data_files, str):
        data_files = [data_files]
    items = {}
    for data_file in data_files:
        path = data_file["path"] if isinstance(data_file, dict) else data_file
        for raw in raw_records(root / path):
            item = raw.parse()
            items[str(item[id_key])] = item
    items.pop(LAST_PAGE_ID, None)
    return items


def _task_of(item: Json, config: Json) -> Any:
    text_key = config.get("item_properties", {}).get("text_key")
    for key in ("task_description", "task", "text", text_key):
        if key in item:
            return item[key]
    return ""


def _annotations_in(folder: Path) -> Iterator[_Annotation]:
    for path in sorted(folder.glob("*/user_state.json")):
        state = _loaded(path)
        annotator = state.get("user_id", path.parent.name)
        for trace_id, labels in state.get("instance_id_to_label_to_value", {}).items():
            for label, value in labels:
                yield _Annotation(annotator, trace_id, label["schema"], value)


def _only_export_in(path: Path) -> Path:
    if path.suffix == ".json" and path.is_file():
        return path
    exports = list(path.rglob(EXPORT))
    if len(exports) == 1:
        return exports[0]
    fault = "several exports" if exports else f"no Potato config with a trajectory_edit schema, and no {EXPORT}"
    raise InputError(f"input: {path} has {fault}; name a project's folder, or one export.")


def _from_export(path: Path) -> Work:
    export = _loaded(path)
    edited_fields: set[str] = set()
    with blaming(f"input: {path} is not Potato's export", f"name its {EXPORT}"):
        for record in export["records"]:
            edited_fields.update(edit["field"] for edit in record["edits"] if edit["step_index"] is not None)
    if not export["records"]:
        raise InputError(f"input: {path} is empty, as Potato leaves it for most schemas; name the project's folder.")

    # An export does not say what its steps call the action, so that is guessed from what people edited.
    action_key = None
    if "action" not in edited_fields:
        action_key = min(edited_fields - {*THOUGHT_KEYS, *RESULT_KEYS}, default=None)
    untouched = export.get("n_untouched", 0)
    return Work(export["records"], untouched, items={}, traces={}, action_key=action_key, export=path)
