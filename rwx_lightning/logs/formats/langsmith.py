"""LangSmith's runs, as its API, its SDK and its bulk exports write them."""

from collections.abc import Iterator

from rwx_lightning.logs import record_fields
from rwx_lightning.logs.consent import OPTED_OUT, opts_out
from rwx_lightning.logs.traces.spans import Span, read_spans
from rwx_lightning.logs.unread import Unread
from rwx_lightning.sessions.calls import Item, Trace
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import decoded, take


def matches(record: Json) -> bool:
    page = record.get("runs")
    if isinstance(page, list) and page:
        return isinstance(page[0], dict) and matches(page[0])
    return "run_type" in record and "messages" not in record


def read(record: Json) -> Iterator[Item | Unread]:
    spans = []
    for run in _runs(record, None):
        extra = decoded(run.get("extra")) or {}
        metadata = {"metadata": extra.get("metadata")}  # The run's own `session_id` is that of its project.
        span = Span(
            trace=run["trace_id"],
            id=run.get("id"),
            parent=run.get("parent_run_id"),
            time=run.get("start_time"),
            session=record_fields.session_id(metadata),
            has_failed=bool(run.get("error")),
            may_be_call=run["run_type"] == "llm",
            input=take(run, "inputs"),
            output=take(run, "outputs"),
            parameters=extra.get("invocation_params") or {},
        )
        spans.append(span)
        if model := (extra.get("metadata") or {}).get("ls_model_name"):
            span.fields["model"] = model

        fields = {}
        if user := record_fields.user_of(metadata):
            fields["user_id"] = user
        if opts_out([extra, {"tags": decoded(run.get("tags"))}]):
            fields[OPTED_OUT] = True
        if fields or span.session:
            yield Trace(span.trace, span.session, fields)
    yield from read_spans(spans)


def _runs(record: Json, trace: str | None) -> Iterator[Json]:
    """The run and all those inside it, or the runs of a page, each with its `trace_id`."""
    if "run_type" in record:
        trace = record["trace_id"] = record.get("trace_id") or trace or record["id"]
        yield record
    for run in take(record, "child_runs", "runs") or []:
        yield from _runs(run, trace)
