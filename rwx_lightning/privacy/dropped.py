"""Lists of dropped sessions, through which a later command learns which of them have opted out."""

import json
from pathlib import Path

from rwx_lightning.errors import blaming
from rwx_lightning.privacy.opt_outs import OPTED_OUT

DROPPED = "dropped.jsonl"


def list_beside(converted: Path) -> Path:
    """Where `convert` names the sessions that it left out of a file. It is hidden, so as not to be read as a log."""
    return converted.with_name(f".{converted.name}.{DROPPED}")


def lists_in(folder: Path) -> list[Path]:
    """The lists that `curate` and `convert` have left in a folder."""
    return [*folder.glob(DROPPED), *folder.glob(f".*.{DROPPED}")]


def dropped_row(name: str, reason: str, pseudonym: str | None) -> bytes:
    """One line of a list. `pseudonym` is the id under which an earlier run may have kept the session."""
    row = {"id": name, "reason": reason}
    if pseudonym:
        row["pseudonym"] = pseudonym
    return json.dumps(row).encode() + b"\n"


def opted_out_ids(path: Path) -> set[str]:
    """The ids, plain and hashed, of the sessions that a list gives as opted out."""
    ids: set[str] = set()
    with blaming(f"dropped: cannot read {path}", f"name a {DROPPED} that `curate` wrote"):
        rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        for row in rows:
            if row["reason"] == OPTED_OUT:
                ids.update(row[key] for key in ("id", "pseudonym") if key in row)
    return ids
