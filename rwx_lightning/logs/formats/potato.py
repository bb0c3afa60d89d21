"""Potato's `trajectory_dpo.jsonl` and `trajectory_sft.jsonl`."""

import json
from collections.abc import Iterator
from pathlib import Path

from rwx_lightning.logs.sources import Raw, raw_records
from rwx_lightning.sessions.calls import IDS_RECUR, Item
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.tool_calls.failures import looks_failed

SFT_FILE, DPO_FILE = "trajectory_sft.jsonl", "trajectory_dpo.jsonl"


def matches(record: Json) -> bool:
    trace = record.get("chosen", record.get("completion"))
    return "messages" not in record and isinstance(trace, dict) and isinstance(trace.get("steps"), list)


def read(record: Json) -> Iterator[Item]:
    """A session for each edited turn or, where the original is not known, one for the trace's first turn."""
    from rwx_lightning.corrections import edits, traces

    name, task = str(record.pop("trace_id", "trace")), {"task": record.pop("prompt", "")}
    corrected = task | (record.pop("chosen", None) or record.pop("completion"))
    is_original_known = "rejected" in record
    original = task | record.pop("rejected", corrected)
    session, rest = traces.session_of(original, name, record.pop("tools", None)), record | {IDS_RECUR: True}
    if not is_original_known:
        yield _first_turn(session) | {"outcome": "success", "group": name} | rest
        return
    corrections = []
    for edit in edits.edits_of(session, original, corrected):
        try:
            turn = edits.corrected_turn(session, edit)
        except RecordError as error:
            raise RecordError(f"step {edit.step + 1}: {error}") from None
        corrections += [edits.with_correction(session, edit.turn, turn)] if turn else []
        if edits.changes_calls(session, edit):
            break
    # With no correction, the trace is a demonstration or else teaches nothing.
    labels = {"outcome": "success" if original == corrected else "failure", "group": name}
    yield from (one | rest for one in corrections or [session.model_dump(exclude_unset=True) | labels])


def _first_turn(session: Session) -> Json:
    """Any step may be the edited one, so whatever was observed after the first may be stale."""
    fields = session.model_dump(exclude_unset=True)
    for index, message in enumerate(session.messages):
        if message.role != "assistant":
            continue
        fields["messages"] = fields["messages"][: index + 1]
        results = (result for turn, _, result in session.results() if turn == index)
        if any(looks_failed(result.content or "") for result in results):  # Nothing says that the call was mended.
            fields["messages"][index]["weight"] = 0
        break
    return fields


def pairs_file(path: Path) -> Path | None:
    """Only the DPO file beside an SFT file says which step was edited, and so which observations are stale."""
    return pairs if path.name == SFT_FILE and (pairs := path.with_name(DPO_FILE)).is_file() else None


def records(path: Path) -> Iterator[Raw]:
    """Those of any file. Each of an SFT file gets its original, if that can be found."""
    if not (pairs := pairs_file(path)):
        yield from raw_records(path)
        return
    originals = {}
    for pair in filter(None, map(_parsed, raw_records(pairs))):
        originals[json.dumps([pair.get("trace_id"), pair.get("chosen")])] = pair.get("rejected")
    for raw in raw_records(path):
        record = _parsed(raw)
        original = originals.get(json.dumps([record.get("trace_id"), record.get("completion")]))
        yield raw._replace(text=json.dumps(record | {"rejected": original}).encode()) if original else raw


def _parsed(raw: Raw) -> Json:
    try:
        return record if isinstance(record := raw.parse(), dict) else {}
    except RecordError:
        return {}
