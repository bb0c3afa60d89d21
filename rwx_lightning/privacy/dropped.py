"""`curate`'s list of dropped sessions. Through it, a later command learns which of them have opted out."""

import json
from pathlib import Path

from rwx_lightning.errors import blaming
from rwx_lightning.privacy.opt_outs import OPTED_OUT
from rwx_lightning.sessions.schema import Json

DROPPED = "dropped.jsonl"


def dropped_row(name: str, reason: str, pseudonym: str | None) -> Json:
    """`pseudonym` is the id under which an earlier run may have kept the session."""
    return {"id": name, "reason": reason} | ({"pseudonym": pseudonym} if pseudonym else {})


def opted_out_ids(path: Path) -> set[str]:
    with blaming(f"dropped: cannot read {path}", f"name a {DROPPED} that `curate` wrote"):
        rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        return {row[key] for row in rows if row["reason"] == OPTED_OUT for key in ("id", "pseudonym") if key in row}
