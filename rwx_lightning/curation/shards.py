"""Spread the pipeline over one of datatrove's executors. Sessions are dealt out in turn, and gathered in turn."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle, zip_longest
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from rwx_lightning.curation.pipeline import Curated, Pipeline
from rwx_lightning.errors import EXPECTED, InputError, blaming
from rwx_lightning.files import whole_file
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.tool_calls.faults import Precedents

WORK_PREFIX = ".shards-"


def run_sharded(
    settings: CurateSettings, precedents: Precedents, sessions: Iterable[tuple[str, Session]]
) -> Iterator[Curated]:
    """Requests are joined here first, since a session's may be in any file."""
    settings.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=WORK_PREFIX, dir=settings.output.absolute()) as name, ExitStack() as files:
        folder, shards = Path(name), range(settings.shards)
        step = partial(_run_shard, _for_one_shard(settings), precedents, folder)
        with blaming("executor", "check its keys, after pip install '.[cluster]'"):
            logs = str(settings.output.absolute() / ".executor_logs")
            build = instantiate(settings.executor, _partial_=True, _convert_="all")
            executor = build(pipeline=[step], tasks=settings.shards, logging_dir=logs, skip_completed=False)
        with ExitStack() as inputs:
            writers = [inputs.enter_context((folder / f"{shard}.in").open("wb")) for shard in shards]
            for (where, session), writer in zip(sessions, cycle(writers), strict=False):
                writer.write(json.dumps(where).encode() + b"\n" + session.line())
        with blaming("executor", f"see {logs}"):
            executor.run()
        for shard in shards:
            if not (folder / f"{shard}.out").exists():
                failure = folder / f"{shard}.failure"
                raise InputError(
                    failure.read_text() if failure.exists() else f"executor: shard {shard} did not finish; see {logs}."
                )
        readers = [files.enter_context((folder / f"{shard}.out").open("rb")) for shard in shards]
        yield from (Curated(*json.loads(line)) for lines in zip_longest(*readers) for line in lines if line)


def _for_one_shard(settings: CurateSettings) -> CurateSettings:
    """With its share of the judges' limits, and paths that hold in any working folder."""
    own = settings.model_copy(deep=True)
    own.judge.concurrency = max(1, own.judge.concurrency // own.shards)
    own.judge.token_budget = own.judge.token_budget and own.judge.token_budget // own.shards
    for part in (own, own.judge):
        for key, value in part:
            setattr(part, key, value.absolute() if isinstance(value, Path) else value)
    return own


def _run_shard(
    settings: CurateSettings, precedents: Precedents, folder: Path, data: Any, shard: int, shards: int
) -> None:
    try:
        with (folder / f"{shard}.in").open("rb") as file, whole_file(folder / f"{shard}.out") as draft:
            sessions = ((json.loads(where), Session.model_validate_json(next(file))) for where in file)
            with draft.open("w") as output:
                output.writelines(
                    json.dumps(curated) + "\n" for curated in Pipeline(settings, precedents).run(sessions)
                )
    except Exception as error:  # Datatrove would log it with the values of variables, which hold sessions.
        crash = f"executor: shard {shard} crashed with a {type(error).__name__}; run with shards=1 to see where."
        (folder / f"{shard}.failure").write_text(str(error) if isinstance(error, EXPECTED) else crash)
