"""Spread the pipeline over one of datatrove's executors.

Sessions are dealt out to the shards in turn, and their results are gathered in turn, which restores the log's order.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle, zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from hydra.utils import instantiate
from pydantic import TypeAdapter

from rwx_lightning.curation.pipeline import Curated, Pipeline
from rwx_lightning.errors import EXPECTED, InputError, blaming
from rwx_lightning.files import whole_file
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.tool_calls.faults import Precedents

_WORK_PREFIX = ".shards-"  # Of the temporary folder in the output.
_CURATED = TypeAdapter(Curated)


class _Shard:
    """The files through which one shard gets its sessions, and gives its results."""

    def __init__(self, folder: Path, number: int) -> None:
        self.number = number
        self.sessions = folder / f"{number}.in"  # Two lines for each session: its `FILE:LINE` as JSON, then itself.
        self.results = folder / f"{number}.out"  # It appears only once it is whole.
        self.failure = folder / f"{number}.failure"  # An error message.


def remove_abandoned_work(output: Path) -> None:
    """Remove what a killed run left behind, since it holds sessions from before the privacy stage."""
    for folder in output.glob(_WORK_PREFIX + "*"):
        shutil.rmtree(folder)


def run_sharded(
    settings: CurateSettings, precedents: Precedents, sessions: Iterable[tuple[str, Session]]
) -> Iterator[Curated]:
    """Like `Pipeline.run`. This one process reads the log, since a session's requests may be in any of its files."""
    output = settings.output.absolute()
    output.mkdir(parents=True, exist_ok=True)
    logs = output / ".executor_logs"
    with tempfile.TemporaryDirectory(prefix=_WORK_PREFIX, dir=output) as name:
        folder = Path(name)
        shards = [_Shard(folder, number) for number in range(settings.shards)]
        step = partial(_run_shard, _for_one_shard(settings), precedents, folder)
        with blaming("executor", "check its keys, after pip install '.[cluster]'"):
            make_executor = instantiate(settings.executor, _partial_=True, _convert_="all")
            executor = make_executor(pipeline=[step], tasks=len(shards), logging_dir=str(logs), skip_completed=False)
        _deal_out(sessions, shards)
        with blaming("executor", f"see {logs}"):
            executor.run()
        _require_results(shards, logs)
        yield from _gather(shards)


def _for_one_shard(settings: CurateSettings) -> CurateSettings:
    """The settings with one shard's share of the judges' limits, and with paths that hold in any working folder."""
    copy = settings.model_copy(deep=True)
    copy.judge.concurrency = max(1, settings.judge.concurrency // settings.shards)
    if settings.judge.token_budget:
        copy.judge.token_budget = settings.judge.token_budget // settings.shards
    for group in (copy, copy.judge):
        for key, value in group:
            if isinstance(value, Path):
                setattr(group, key, value.absolute())
    return copy


def _deal_out(sessions: Iterable[tuple[str, Session]], shards: list[_Shard]) -> None:
    with ExitStack() as stack:
        files = [stack.enter_context(shard.sessions.open("wb")) for shard in shards]
        for (where, session), file in zip(sessions, cycle(files), strict=False):
            file.write(json.dumps(where).encode() + b"\n" + session.line())


def _dealt_sessions(file: BinaryIO) -> Iterator[tuple[str, Session]]:
    for where in file:
        yield json.loads(where), Session.model_validate_json(next(file))


def _run_shard(
    settings: CurateSettings, precedents: Precedents, folder: Path, data: Any, number: int, shard_count: int
) -> None:
    """One shard's work. Datatrove passes the last three arguments, as it does to every step of a pipeline."""
    shard = _Shard(folder, number)
    try:
        with shard.sessions.open("rb") as sessions, whole_file(shard.results) as draft, draft.open("w") as results:
            for curated in Pipeline(settings, precedents).run(_dealt_sessions(sessions)):
                results.write(json.dumps(curated) + "\n")
    # No error may reach datatrove, which would log it with the values of variables, and those hold sessions.
    except EXPECTED as error:
        shard.failure.write_text(str(error))
    except Exception as error:
        kind = type(error).__name__
        shard.failure.write_text(f"executor: shard {number} crashed with a {kind}; run with shards=1 to see where.")


def _require_results(shards: list[_Shard], logs: Path) -> None:
    for shard in shards:
        if shard.results.exists():
            continue
        if shard.failure.exists():
            raise InputError(shard.failure.read_text())
        raise InputError(f"executor: shard {shard.number} did not finish; see {logs}.")


def _gather(shards: list[_Shard]) -> Iterator[Curated]:
    with ExitStack() as stack:
        files = [stack.enter_context(shard.results.open("rb")) for shard in shards]
        for lines in zip_longest(*files):
            for line in lines:
                if line:  # In the last round, some shards have run out.
                    yield _CURATED.validate_python(json.loads(line))
