"""The contents of the three files that Potato's `trajectory_correction` exporter writes."""

from rwx_lightning.sessions.schema import Json

EXPORT = "trajectory_corrections.json"


def export_of(records: list[Json], untouched: int) -> Json:
    """The contents of `EXPORT`. `untouched` is the number of traces that have no record."""
    edited = [record for record in records if record["n_edits"]]
    total = len(records) + untouched
    return {
        "records": records,
        "n_total": total,
        "n_edited": len(edited),
        "n_unedited": total - len(edited),
        "n_untouched": untouched,
    }


def sft_row(record: Json) -> Json:
    return {"prompt": record["task"], "completion": record["corrected_trace"], "trace_id": record["trace_id"]}


def dpo_row(record: Json) -> Json:
    return {
        "prompt": record["task"],
        "chosen": record["corrected_trace"],
        "rejected": record["original_trace"],
        "trace_id": record["trace_id"],
    }
