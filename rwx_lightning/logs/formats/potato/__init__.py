"""Potato's `trajectory_dpo.jsonl` and `trajectory_sft.jsonl`.

A DPO record has a trace as it was (`rejected`) and as a person corrected it (`chosen`). An SFT record has only the
corrected trace (`completion`), so its original is looked up in the DPO file beside it.

`traces` and `actions` write a session as a trace and read it back, and `edits` makes a turn of each edited step.
`review` uses them too.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from rwx_lightning.logs.formats.potato import edits, traces
from rwx_lightning.logs.raw import Raw
from rwx_lightning.logs.sources import raw_records
from rwx_lightning.sessions.calls import IDS_RECUR, Item
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.tool_calls.failures import looks_failed

SFT_FILE = "trajectory_sft.jsonl"
DPO_FILE = "trajectory_dpo.jsonl"


def matches(record: Json) -> bool:
    trace = record.get("chosen", record.get("completion"))
    return "messages" not in record and isinstance(trace, dict) and isinstance(trace.get("steps"), list)


def read(record: Json) -> Iterator[Item]:
    """Yield a session for each edited turn or, where the original is not known, one for the trace's first turn."""
    trace_id = str(record.pop("trace_id", "trace"))
    task = {"task": record.pop("prompt", "")}
    corrected = task | (record.pop("chosen", None) or record.pop("completion"))
    is_original_known = "rejected" in record
    original = task | record.pop("rejected", corrected)
    session = traces.session_of(original, trace_id, record.pop("tools", None))
    other_fields = record | {IDS_RECUR: True}
    if not is_original_known:
        yield _first_turn(session) | {"outcome": "success", "group": trace_id} | other_fields
        return

    corrections = []
    for edit in edits.edits_of(session, original, corrected):
        try:
            turn = edits.corrected_turn(session, edit)
        except RecordError as error:
            raise RecordError(f"step {edit.step + 1}: {error}") from None
        if turn:
            corrections.append(edits.with_correction(session, edit.turn, turn))
        if edits.changes_calls(session, edit):  # The later steps answer results that the new call would not get.
            break
    for correction in corrections:
        yield correction | other_fields
    if not corrections:  # The trace is a demonstration if it was left as it was, and otherwise teaches nothing.
        outcome = "success" if original == corrected else "failure"
        yield session.model_dump(exclude_unset=True) | {"outcome": outcome, "group": trace_id} | other_fields


def _first_turn(session: Session) -> Json:
    """The session up to its first turn. Any step may be the edited one, so what was observed later may be stale."""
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
    """The DPO file beside an SFT file. Only it says which step was edited, and so which observations are stale."""
    if path.name != SFT_FILE:
        return None
    dpo_file = path.with_name(DPO_FILE)
    return dpo_file if dpo_file.is_file() else None


def records(path: Path) -> Iterator[Raw]:
    """The records of any file. Those of an SFT file get their original as `rejected`, where it can be found."""
    dpo_file = pairs_file(path)
    if dpo_file is None:
        yield from raw_records(path)
        return
    originals = {}
    for raw in raw_records(dpo_file):
        pair = raw.object_or_empty()
        originals[_correction_key(pair, "chosen")] = pair.get("rejected")
    for raw in raw_records(path):
        record = raw.object_or_empty()
        original = originals.get(_correction_key(record, "completion"))
        if original:
            yield raw._replace(text=json.dumps(record | {"rejected": original}).encode())
        else:
            yield raw


def _correction_key(record: Json, corrected_field: str) -> str:
    """Several people may have corrected one trace, so its id alone does not tell their records apart."""
    return json.dumps([record.get("trace_id"), record.get(corrected_field)])
