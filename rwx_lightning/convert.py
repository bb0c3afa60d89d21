"""Write logs of any known format as a sessions file: `python -m rwx_lightning.convert input=LOGS output=FILE`."""

import gc
import gzip
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from rwx_lightning.command import command
from rwx_lightning.console import show_counts, tell
from rwx_lightning.errors import InputError
from rwx_lightning.files import new_file, whole_file
from rwx_lightning.logs.counting import CALLS_WITHOUT_SCHEMA, UNREAD, WITHOUT_SYSTEM_PROMPT
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.privacy.dropped import dropped_row, list_beside
from rwx_lightning.privacy.opt_outs import OptOuts
from rwx_lightning.privacy.pseudonyms import Pseudonyms
from rwx_lightning.settings.common import ConvertSettings, validated

_GZIP_LEVEL = 3
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000  # Parsed JSON has no cycles for the garbage collector to find.


@command("convert")
def main(config: dict[str, Any]) -> None:
    settings = validated(ConvertSettings, **config)
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    reader = Reader(settings.input, settings, writes=[settings.output], system_prompt=settings.system_prompt)
    opt_outs = OptOuts(settings.opt_out_list)
    pseudonyms = Pseudonyms.existing()

    written: Counter[str] = Counter()
    left_out: Counter[str] = Counter()
    dropped_rows: list[bytes] = []
    with _sessions_file(settings.output) as output:
        with setting_aside(settings.bad_records) as reader.set_aside:
            for session, line in reader.lines():
                reason = opt_outs.reason(session)
                if reason:
                    left_out[f"sessions left out: {reason}"] += 1
                    pseudonym = pseudonyms.of("id", session.id) if pseudonyms else None
                    dropped_rows.append(dropped_row(session.id, reason, pseudonym))
                else:
                    output.write(line)
                    written[f"sessions with outcome {session.outcome or 'not recorded'}"] += 1
        if not written:  # Raising inside the block keeps an earlier output.
            raise InputError(_why_nothing(settings, reader.counts, opt_outs))
        _list_dropped(list_beside(settings.output), dropped_rows)

    show_counts("Read", {**reader.counts, **written, **left_out})
    for advice in _advice(settings, reader.counts):
        tell(advice)
    tell(f"Sessions: {settings.output}")


def _advice(settings: ConvertSettings, counts: Counter[str]) -> Iterator[str]:
    """What the logs lack, each with the key that supplies it."""
    if _unread_reasons(counts):
        yield f"Some calls or events were set aside. {_where_set_aside(settings)}"
    if counts[CALLS_WITHOUT_SCHEMA]:
        yield (
            f"{counts[CALLS_WITHOUT_SCHEMA]:,} of {counts['tool calls']:,} tool calls have no schema. "
            "The model would learn to call tools that it was not shown. "
            "tools=FILE gives schemas to the sessions that have none."
        )
    if counts[WITHOUT_SYSTEM_PROMPT]:
        yield (
            f"{counts[WITHOUT_SYSTEM_PROMPT]:,} of {counts['sessions']:,} sessions have no system prompt. "
            "If the agent had one, pass it as system_prompt=FILE."
        )
    has_no_status = counts["tool results"] and not counts["tool results with a status"]
    if has_no_status and not settings.error_pattern:
        yield "No tool result has a status or looks like an error. If some calls failed, set error_pattern."


def _unread_reasons(counts: Counter[str]) -> list[str]:
    return [name.removeprefix(UNREAD) for name in counts if name.startswith(UNREAD)]


def _where_set_aside(settings: ConvertSettings) -> str:
    if settings.bad_records:
        return f"They are in {settings.bad_records}."
    return "To see them, set bad_records=FILE."


@contextmanager
def _sessions_file(path: Path) -> Iterator[BinaryIO | gzip.GzipFile]:
    """The output, gzipped if its name says so. It replaces `path` only if the block ends well."""
    with new_file(path, "output") as file:
        if path.suffix == ".gz":
            with gzip.open(file, "wb", _GZIP_LEVEL) as zipped:
                yield zipped
        else:
            yield file


def _list_dropped(path: Path, rows: list[bytes]) -> None:
    """Replace the list of the sessions that were left out. Only its owner may read it."""
    if not rows:
        path.unlink(missing_ok=True)
        return
    with whole_file(path) as draft:
        draft.touch(0o600)
        draft.write_bytes(b"".join(rows))


def _why_nothing(settings: ConvertSettings, counts: Counter[str], opt_outs: OptOuts) -> str:
    if counts["sessions"]:
        opt_outs.require_users(bool(counts["sessions with a user id"]))
        return f"input: every session in {settings.input} has opted out, so nothing is written."
    if counts["bad records set aside"]:
        return f"input: {settings.input} holds no session that can be read; see {settings.bad_records}."
    if reasons := _unread_reasons(counts):
        return (
            f"input: every call in {settings.input} was set aside ({'; '.join(reasons)}). {_where_set_aside(settings)}"
        )
    return f"input: {settings.input} holds no session; do its records include the messages?"


if __name__ == "__main__":
    main()
