"""Write logs of any known format as a sessions file: `python -m rwx_lightning.convert input=LOGS output=FILE`."""

import gc
import gzip
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rwx_lightning.command import command
from rwx_lightning.console import show_counts, tell
from rwx_lightning.errors import InputError
from rwx_lightning.files import new_file
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.privacy.dropped import dropped_row, list_beside
from rwx_lightning.privacy.opt_outs import OptOuts
from rwx_lightning.privacy.pseudonyms import Pseudonyms
from rwx_lightning.settings.common import ConvertSettings, validated


@command("convert")
def main(config: dict[str, Any]) -> None:
    settings, outcomes = validated(ConvertSettings, **config), Counter[str]()
    gc.set_threshold(100_000)  # Parsed JSON has no cycles to look for.
    reader, opt_outs = Reader(settings.input, settings, writes=[settings.output]), OptOuts(settings.opt_out_list)
    left_out: Counter[str] = Counter()
    dropped: list[bytes] = []
    pseudonyms = Pseudonyms.existing()
    with new_file(settings.output, "output") as file:
        zipped = gzip.open(file, "wb", 3) if settings.output.suffix == ".gz" else nullcontext(file)  # noqa: SIM115
        with zipped as output, setting_aside(settings.bad_records) as reader.set_aside:
            for session, line in reader.lines():
                if reason := opt_outs.reason(session):
                    left_out[f"sessions left out: {reason}"] += 1
                    dropped.append(
                        dropped_row(session.id, reason, pseudonyms.of("id", session.id) if pseudonyms else None)
                    )
                    continue
                output.write(line)
                outcomes[f"sessions with outcome {session.outcome or 'not recorded'}"] += 1
        if not outcomes:
            raise InputError(_why_nothing(settings, reader.counts, opt_outs))
        _list_dropped(list_beside(settings.output), dropped)
    outcomes.update(left_out)
    show_counts("Read", {**reader.counts, **outcomes})
    if reader.counts["tool results"] and not (reader.counts["tool results with a status"] or settings.error_pattern):
        tell("No tool result has a status or looks like an error. If some calls failed, set error_pattern.")
    tell(f"Sessions: {settings.output}")


def _list_dropped(path: Path, rows: list[bytes]) -> None:
    path.unlink(missing_ok=True)
    if rows:
        path.touch(0o600)
        path.write_bytes(b"".join(rows))


def _why_nothing(settings: ConvertSettings, counts: Counter[str], opt_outs: OptOuts) -> str:
    if counts["sessions"]:
        opt_outs.require_users(bool(counts["sessions with a user id"]))
        return f"input: every session in {settings.input} has opted out, so nothing is written."
    if counts["bad records set aside"]:
        return f"input: {settings.input} holds no session that can be read; see {settings.bad_records}."
    return f"input: {settings.input} holds no session; do its records include the messages?"


if __name__ == "__main__":
    main()
