"""Turn a project's edits into Potato's three files, our sessions and a page."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from pydantic import ValidationError

from rwx_lightning.corrections import project
from rwx_lightning.corrections.annotations import EXPORT, Work, read_work
from rwx_lightning.corrections.diffs import runs
from rwx_lightning.corrections.edits import changes_calls, corrected_turn, edits_of, with_correction
from rwx_lightning.corrections.lessons import Lesson, lesson_of
from rwx_lightning.corrections.traces import THOUGHT_KEYS, session_of
from rwx_lightning.corrections.withdrawals import Withdrawals
from rwx_lightning.errors import InputError, first_line
from rwx_lightning.files import new_file
from rwx_lightning.logs.consent import opts_out
from rwx_lightning.logs.formats.potato import DPO_FILE, SFT_FILE
from rwx_lightning.logs.overwriting import refuse_overwriting
from rwx_lightning.logs.reader import read_tools
from rwx_lightning.privacy.gate import mark_cleared, was_cleared
from rwx_lightning.privacy.scan import scan_text
from rwx_lightning.reports.page import counted, write_page
from rwx_lightning.sessions.hinting import BY_RULE
from rwx_lightning.sessions.schema import Json, Message, Session
from rwx_lightning.sessions.values import RecordError
from rwx_lightning.settings.review import ReviewSettings
from rwx_lightning.versions import Stored


class Collection:
    def __init__(self, settings: ReviewSettings) -> None:
        assert settings.input
        self.problems: list[Json] = []
        self.counts: Counter[str] = Counter()
        folder = settings.input if settings.input.is_dir() else settings.input.parent
        Stored.PROJECT.version_in(folder, "input")
        self._work: Work = read_work(settings.input)
        refuse_overwriting({settings.output / EXPORT: "output"}, [self._work.export] if self._work.export else [])
        self._tools = read_tools(settings.tools) if settings.tools else None
        self._originals = project.originals(folder) if project.is_ours(folder) else {}
        self._withdrawals = Withdrawals(settings, project.sources(folder) if project.is_ours(folder) else [])
        self._records: list[Json] = []
        self._pairs: list[Json] = []  # The records that are fit to train on.
        self._sessions: list[Json] = []
        found = project.without_joiners(self._work.records)
        order = {record["trace_id"]: number for number, record in enumerate(found)}
        by_trace = sorted(found, key=lambda record: order[record["trace_id"]])
        for name, records in groupby(by_trace, lambda record: record["trace_id"]):
            try:
                self._add_trace(str(name), list(records))
            except (RecordError, ValidationError, KeyError, TypeError, AttributeError) as error:
                raise InputError(f"input: trace {name!r} cannot be read ({first_line(error)}); repair it.") from None
        if settings.keep_unedited:
            edited = {session["id"] for session in self._sessions}
            kept = (
                one for one in self._originals.values() if one.id not in edited and not self._withdrawals.reason(one)
            )
            self._sessions += [session.model_dump(exclude_unset=True) for session in kept]

    def _original(self, name: str, trace: Json) -> Session:
        item = self._work.items.get(name, {})
        if not (session := self._originals.get(name)):
            session = session_of(trace, name, item.get("tools") or self._tools, self._work.action_key)
            session.opted_out, session.user_id = opts_out(item) or None, str(item.get("user_id") or "") or None
        return session if session.tools or not self._tools else session.model_copy(update={"tools": self._tools})

    def _add_trace(self, name: str, records: list[Json]) -> None:
        session = self._original(name, records[0]["original_trace"])
        if reason := self._withdrawals.reason(session):
            self.counts[f"traces left out: {reason}"] += 1
            return
        self._records += records
        lessons: dict[int, list[Lesson]] = {}
        for record in records:
            problems, corrections = len(self.problems), list(self._corrections(session, record, lessons))
            self._sessions += corrections
            if corrections and len(self.problems) == problems:
                self._pairs.append(record)
        if lessons:
            self._sessions.append(_flagged(session, lessons))

    def _corrections(self, session: Session, record: Json, lessons: dict[int, list[Lesson]]) -> Iterator[Json]:
        """Also notes, in `lessons`, every turn that was edited."""
        steps, key = len(record["original_trace"]["steps"]), self._work.action_key
        for edit in record["edits"]:
            if edit["step_index"] is not None and edit["field"] not in (*THOUGHT_KEYS, key or "action"):
                self._note(
                    record, edit["step_index"], f"only thoughts and actions are trained, not the {edit['field']}"
                )
        follows_call = False
        for edit in edits_of(session, record["original_trace"], record["corrected_trace"], key):
            step = edit.step if edit.step < steps else None
            if follows_call:
                lessons.setdefault(edit.turn, [])
                self.counts["edits after an edited call, which are not trained"] += 1
                continue
            follows_call = changes_calls(session, edit)
            try:
                turn = corrected_turn(session, edit)
            except RecordError as error:
                lessons.setdefault(edit.turn, [])
                self._note(record, step, str(error))
                continue
            if turn is None:
                self.counts["edits that change only spacing or order"] += 1
                continue
            reasons = [one["reason"] or "" for one in record["edits"] if one["step_index"] == step]
            lessons.setdefault(edit.turn, []).append(lesson_of(session.messages[edit.turn], turn, reasons))
            self.counts["corrected turns"] += 1
            name = f"{session.id}/{edit.turn}/edit-{len(lessons[edit.turn])}"
            correction = with_correction(session, edit.turn, turn) | {"id": name, "edited_by": record["annotator"]}
            yield _cleared_like(session, correction, turn)

    def _note(self, record: Json, step_index: int | None, problem: str) -> None:
        step = "final answer" if step_index is None else f"step {step_index + 1}"
        self.problems.append(
            {"trace_id": record["trace_id"], "annotator": record["annotator"], "step": step, "problem": problem}
        )

    def write(self, output: Path) -> None:
        edited, untouched = [record for record in self._records if record["n_edits"]], self._work.untouched
        unedited = len(self._records) - len(edited) + untouched
        totals = {
            "n_total": len(edited) + unedited,
            "n_edited": len(edited),
            "n_unedited": unedited,
            "n_untouched": untouched,
        }
        self.counts.update({"edited traces, once for each person": len(edited), "unedited traces": unedited})
        self.counts["edits that cannot be trained on"] = len(self.problems)
        with new_file(output / EXPORT, "output") as file:
            file.write(_json({"records": self._records} | totals, indent=2))
        pairs = [(one["task"], one["corrected_trace"], one["original_trace"], one["trace_id"]) for one in self._pairs]
        lines = {
            SFT_FILE: [{"prompt": task, "completion": new, "trace_id": name} for task, new, _, name in pairs],
            DPO_FILE: [
                {"prompt": task, "chosen": new, "rejected": old, "trace_id": name} for task, new, old, name in pairs
            ],
            "sessions.jsonl": self._sessions,
            "problems.jsonl": self.problems,
        }
        for name, rows in lines.items():
            with new_file(output / name, "output") as file:
                file.writelines(map(_json, rows))
        shown = {"counts": counted("Collected", self.counts), "problems": self.problems, "records": edited}
        write_page(output / "report.html", "corrections", title="Corrections", runs=runs, **shown)


def _json(value: Json, indent: int | None = None) -> bytes:
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="replace") + b"\n"


def _cleared_like(original: Session, correction: Json, turn: Message) -> Json:
    """A correction of a cleared session is cleared too, unless the person wrote personal data that was not in it."""
    written = turn.model_dump_json(include={"content", "reasoning_content", "tool_calls"})
    if not was_cleared(original) or any(value not in original.line().decode() for value in scan_text(written)):
        return correction
    mark_cleared(session := Session.model_validate(correction))
    return session.model_dump(exclude_unset=True)


def _flagged(session: Session, lessons: dict[int, list[Lesson]]) -> Json:
    """The original, once however many people edited it, so that no copy has an edited turn unflagged."""

    def flagged(turn: Message, own: list[Lesson]) -> Message:
        hints = list(dict.fromkeys(hint for hint, _ in own if hint))
        label = {"source": "edit", "kind": "edited by a person"}
        labels = turn.curation or []
        fields: Json = {"is_bad_turn": True}
        if hints:  # A person's hint replaces a rule's, and does not have to pass its check.
            labels = [earlier for earlier in labels if earlier.get("basis") != BY_RULE]
            fields |= {"hint": hints[0], "hint_candidates": hints, "faulty_span": own[0][1]}
            fields |= {"faulty_span_skip": None} if turn.faulty_span_skip else {}
        return turn.model_copy(update=fields | {"curation": [*labels, label]})

    messages = [
        flagged(turn, lessons[index]) if index in lessons else turn for index, turn in enumerate(session.messages)
    ]
    outcome = "success" if session.outcome == "success" else "failure"
    changes = {"messages": messages, "outcome": outcome, "group": session.group or session.id}
    return session.model_copy(update=changes).model_dump(exclude_unset=True)
