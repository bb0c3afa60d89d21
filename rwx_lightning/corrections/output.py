"""Write a collection: Potato's three files, our sessions, the problems and a page."""

import json
from collections.abc import Iterable
from pathlib import Path

from rwx_lightning.corrections.collecting import Collection
from rwx_lightning.corrections.potato.exports import EXPORT, dpo_row, sft_row
from rwx_lightning.corrections.report import write_report
from rwx_lightning.files import new_file
from rwx_lightning.logs.formats.potato import DPO_FILE, SFT_FILE
from rwx_lightning.sessions.schema import Json

SESSIONS = "sessions.jsonl"
REPORT = "report.html"


def write_collection(collection: Collection, folder: Path) -> None:
    _write_json(folder / EXPORT, [collection.export], indent=2)
    _write_json(folder / SFT_FILE, map(sft_row, collection.sound_records))
    _write_json(folder / DPO_FILE, map(dpo_row, collection.sound_records))
    _write_json(folder / SESSIONS, collection.sessions)
    _write_json(folder / "problems.jsonl", [problem._asdict() for problem in collection.problems])
    write_report(collection, folder / REPORT, folder / SESSIONS)


def _write_json(path: Path, rows: Iterable[Json], indent: int | None = None) -> None:
    with new_file(path, "output") as file:
        for row in rows:
            text = json.dumps(row, ensure_ascii=False, indent=indent)
            file.write(text.encode(errors="replace") + b"\n")
