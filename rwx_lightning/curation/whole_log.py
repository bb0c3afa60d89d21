"""Curate a log in two passes. The first learns how its tools are used, and the second labels every session."""

from collections.abc import Iterator

from rwx_lightning.console import with_progress
from rwx_lightning.curation.funnel import Funnel
from rwx_lightning.curation.pipeline import Curated, Pipeline
from rwx_lightning.curation.shards import run_sharded
from rwx_lightning.errors import InputError
from rwx_lightning.hints.first_sessions import sessions_to_learn_from
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.settings.curation import CurateSettings
from rwx_lightning.tool_calls.faults import Precedents


def curate_log(settings: CurateSettings, reader: Reader, funnel: Funnel) -> Iterator[Curated]:
    """Yield what became of each session, and count it in `funnel`."""
    precedents = Precedents()
    # Each shard makes its own pipeline. This one is made in any case, so that a mistake in the settings shows here.
    pipeline = Pipeline(settings, precedents)
    funnel.rules = pipeline.rules
    funnel.stages = pipeline.stages

    if settings.bad_records:
        reader.set_aside = lambda record: None  # The first pass skips bad records, and the second writes them.
    for session in sessions_to_learn_from(reader, has_opted_out=pipeline.opt_outs.reason):
        precedents.learn(session)

    with setting_aside(settings.bad_records) as set_aside:
        reader.set_aside = set_aside
        if settings.shards > 1 and not settings.dry_run:
            results = run_sharded(settings, precedents, reader)
        else:
            results = pipeline.run(reader)
        for curated in with_progress(results, "sessions"):
            funnel.add(curated)
            yield curated

    if not funnel.read:
        raise InputError(f"input: {settings.input} holds no session; do its records include the messages?")
    pipeline.opt_outs.require_users(bool(reader.counts["sessions with a user id"]))


def count_log(settings: CurateSettings, reader: Reader) -> Funnel:
    """For a dry run: the counts alone."""
    funnel = Funnel()
    for _ in curate_log(settings, reader, funnel):
        pass
    return funnel
