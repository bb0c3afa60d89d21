"""Sort a project's edits into sessions to train on, and problems to report."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import NamedTuple

from pydantic import ValidationError

from rwx_lightning.corrections import project
from rwx_lightning.corrections.diffs import load_differ
from rwx_lightning.corrections.labelling import LessonsByTurn, cleared_like, flagged_original
from rwx_lightning.corrections.lessons import lesson_of
from rwx_lightning.corrections.potato.annotations import read_work
from rwx_lightning.corrections.potato.config import without_joiners
from rwx_lightning.corrections.potato.exports import EXPORT, export_of
from rwx_lightning.corrections.withdrawals import Withdrawals
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.logs.consent import opts_out
from rwx_lightning.logs.formats.potato.edits import (
    Edit,
    changes_calls,
    corrected_turn,
    edits_of,
    tools_named_in,
    with_correction,
)
from rwx_lightning.logs.formats.potato.traces import THOUGHT_KEYS, session_of
from rwx_lightning.logs.overwriting import refuse_overwriting
from rwx_lightning.logs.reader import read_tools
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.settings.review import ReviewSettings
from rwx_lightning.versions import Stored

CORRECTED_TURNS = "corrected turns"


class Problem(NamedTuple):
    """Why one person's edit of one step cannot be trained on."""

    trace_id: str
    annotator: str
    step: str  # "step 2" or "final answer".
    problem: str


class Collection:
    """All that comes of a project's edits. Making a collection reads the project, and writes nothing.

    Each corrected turn becomes a session that ends with it. Each edited trace also gives its original session, with
    the edited turns flagged and hinted.
    """

    def __init__(self, settings: ReviewSettings) -> None:
        assert settings.input
        load_differ()  # The report needs it too, and is written last.
        folder = settings.input if settings.input.is_dir() else settings.input.parent
        Stored.PROJECT.version_in(folder, "input")
        self._work = read_work(settings.input)
        if self._work.export:
            refuse_overwriting({settings.output / EXPORT: "output"}, [self._work.export])
        self._tools = read_tools(settings.tools) if settings.tools else None
        self._originals: dict[str, Session] = {}
        self._logged_tools: set[str] = set()
        sources = []
        self.own_project = folder if project.is_ours(folder) else None
        if self.own_project:
            self._originals = project.originals(folder)
            self._logged_tools = project.tool_names(folder)
            sources = project.sources(folder)
        self._withdrawals = Withdrawals(settings, sources)

        self.records: list[Json] = []  # Potato's records of the traces that were not withdrawn.
        self.sound_records: list[Json] = []  # Those with a corrected turn and no problem.
        self.sessions: list[Json] = []
        self.problems: list[Problem] = []
        self.passed_over: list[Problem] = []  # Edits that are not trained, though nothing is wrong with them.
        self.counts: Counter[str] = Counter()

        traces = []
        for trace_id, records in _by_trace(without_joiners(self._work.records)):
            with _reading(trace_id):
                traces.append((self._original(str(trace_id), records[0]["original_trace"]), records))
        for session in [*(session for session, _ in traces), *self._whole_log()]:
            self._logged_tools.update(tools_named_in(session))
        for session, records in traces:
            with _reading(session.id):
                self._add_trace(session, records)
        if settings.keep_unedited:
            self._add_unedited()

        self.export = export_of(self.records, self._work.untouched)
        self.counts["edited traces, once for each person"] = self.export["n_edited"]
        self.counts["unedited traces"] = self.export["n_unedited"]
        self.counts["faulty edits"] = len(self.problems)

    def _whole_log(self) -> Iterator[Session]:
        """Every session of the project, edited or not. An export has no more than its records."""
        yield from self._originals.values()
        for trace_id, trace in self._work.traces.items():
            if trace_id not in self._originals:
                # A trace that cannot be read matters only if someone edited it.
                with suppress(InputError), _reading(trace_id):
                    yield self._original(trace_id, trace)

    def _add_trace(self, session: Session, records: list[Json]) -> None:
        if reason := self._withdrawals.reason(session):
            self.counts[f"traces left out: {reason}"] += 1
            return
        self.records += records
        lessons: LessonsByTurn = {}
        for record in records:
            earlier_problems = len(self.problems)
            self._report_untrained_fields(record)
            corrections = self._corrections(session, record, lessons)
            self.sessions += corrections
            if corrections and len(self.problems) == earlier_problems:
                self.sound_records.append(record)
        if lessons:
            self.sessions.append(flagged_original(session, lessons))

    def _original(self, trace_id: str, trace: Json) -> Session:
        """Our own projects keep their sessions whole. In any other, the session is rebuilt from its trace."""
        session = self._originals.get(trace_id)
        if session is None:
            item = self._work.items.get(trace_id, {})
            session = session_of(trace, trace_id, item.get("tools") or self._tools, self._work.action_key)
            session.opted_out = opts_out(item) or None
            session.user_id = str(item.get("user_id") or "") or None
        if self._tools and not session.tools:
            return session.model_copy(update={"tools": self._tools})
        return session

    def _report_untrained_fields(self, record: Json) -> None:
        trained_fields = (*THOUGHT_KEYS, self._work.action_key or "action")
        for edit in record["edits"]:
            if edit["step_index"] is not None and edit["field"] not in trained_fields:
                problem = f"only thoughts and actions are trained, not the {edit['field']}"
                self.problems.append(_problem(record, edit["step_index"], problem))

    def _corrections(self, session: Session, record: Json, lessons: LessonsByTurn) -> list[Json]:
        """A session for each turn that one person corrected. Every turn that they edited is added to `lessons`."""
        edits = edits_of(session, record["original_trace"], record["corrected_trace"], self._work.action_key)
        corrections = []
        follows_edited_call = False
        for edit in edits:
            if follows_edited_call:
                lessons.setdefault(edit.turn, [])
                self.counts["edits after an edited call, which are not trained"] += 1
                why = "it follows an edited call, and the results before it are still those of the old call"
                self.passed_over.append(_problem(record, _step_index(record, edit), why))
                continue
            follows_edited_call = changes_calls(session, edit, self._logged_tools)
            if correction := self._correction(session, record, edit, lessons):
                corrections.append(correction)
        return corrections

    def _correction(self, session: Session, record: Json, edit: Edit, lessons: LessonsByTurn) -> Json | None:
        step_index = _step_index(record, edit)
        try:
            turn = corrected_turn(session, edit, self._logged_tools)
        except RecordError as error:
            lessons.setdefault(edit.turn, [])
            self.problems.append(_problem(record, step_index, str(error)))
            return None
        if turn is None:
            self.counts["edits that change only spacing or order"] += 1
            self.passed_over.append(_problem(record, step_index, "it changes only spacing or order"))
            return None

        reasons = [change["reason"] or "" for change in record["edits"] if change["step_index"] == step_index]
        if not any(reason.strip() for reason in reasons):
            self.counts["corrected turns with no reason given"] += 1
        turn_lessons = lessons.setdefault(edit.turn, [])
        turn_lessons.append(lesson_of(session.messages[edit.turn], turn, reasons))
        self.counts[CORRECTED_TURNS] += 1
        correction = with_correction(session, edit.turn, turn)
        correction["id"] = f"{session.id}/{edit.turn}/edit-{len(turn_lessons)}"
        correction["edited_by"] = record["annotator"]
        return cleared_like(session, correction, turn)

    def _add_unedited(self) -> None:
        edited_ids = {session["id"] for session in self.sessions}
        for session in self._originals.values():
            if session.id not in edited_ids and not self._withdrawals.reason(session):
                self.sessions.append(session.model_dump(exclude_unset=True))


def step_name(step_index: int | None) -> str:
    return "final answer" if step_index is None else f"step {step_index + 1}"


def _step_index(record: Json, edit: Edit) -> int | None:
    """As Potato's records have it: None for the final answer."""
    is_final_answer = edit.step >= len(record["original_trace"]["steps"])
    return None if is_final_answer else edit.step


def _problem(record: Json, step_index: int | None, why: str) -> Problem:
    return Problem(record["trace_id"], record["annotator"], step_name(step_index), why)


@contextmanager
def _reading(trace_id: str) -> Iterator[None]:
    try:
        yield
    except (RecordError, ValidationError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"input: trace {trace_id!r} cannot be read ({first_line(error)}); repair it.") from None


def _by_trace(records: list[Json]) -> Iterator[tuple[str, list[Json]]]:
    """Each trace's id with its records. In an export, the records of one trace need not be together."""
    last_position = {record["trace_id"]: position for position, record in enumerate(records)}
    together = sorted(records, key=lambda record: last_position[record["trace_id"]])
    for trace_id, group in groupby(together, key=lambda record: record["trace_id"]):
        yield trace_id, list(group)
