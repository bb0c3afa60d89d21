"""Turn logs into a token store, once for each combination of data, tokenizer, template and settings.

They are read twice. A quick survey finds any bad record, and what the chat template must show. The slow pass then
clears each session of personal data, tokenizes it and writes it to the cache. That is the work of `rows`.
"""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from pydantic import BaseModel

from rwx_lightning.errors import InputError
from rwx_lightning.fingerprints import code_digest
from rwx_lightning.logs.reader import SetAside, setting_aside
from rwx_lightning.privacy.for_training import HOLDS_PERSONAL_DATA, TrainingGate, require_most_kept
from rwx_lightning.routing.turns import NO_OUTCOME
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.training import DataSettings
from rwx_lightning.tokenizing import cache
from rwx_lightning.tokenizing.example_kinds import ExampleKind, Located
from rwx_lightning.tokenizing.rows import Example, Prepared, RowMaker, Workload
from rwx_lightning.tokenizing.segments import SessionTokenizer, TokenSettings
from rwx_lightning.tokenizing.sources import REPEATED, SourceReader
from rwx_lightning.tokenizing.store import Row, Store, write_store
from rwx_lightning.tokenizing.template_choice import TemplateSetup

_REPORT_FILE = "report.json"
_NOT_STORED_FILE = "not_stored.json"
_PACKAGES_THAT_SHAPE_TOKENS = ("sessions", "tool_calls", "logs", "routing", "privacy", "tokenizing", "batching")


class DataReport(BaseModel):
    """What preparation did with the logs."""

    template: str  # The source of the chat template that was used.
    stand_in_reason: str | None  # Why the packaged template replaced the model's own.
    source_sizes: list[int]  # The sessions that were kept of each source, in the store's order.
    sessions_left_out: dict[str, int]  # By reason.
    turn_notes: dict[str, int]  # Turns that were left out or not shown in full, by reason.
    reading: dict[str, int]  # The log reader's counts.
    rule_hints: int  # Corrected turns whose hint is made by rule, and so must pass the check with the model.
    digest: str  # Of the tokenized sessions. Checkpoints hold it.


class Fate(NamedTuple):
    """What became of a session of the logs. It has either a row in the store, or a reason why it is left out."""

    where: str  # `FILE:LINE`
    session: Session  # As it was tokenized. One that is left out is as it was logged, and may hold personal data.
    row: int | None = None
    why_left_out: str | None = None


@dataclass
class _Counts:
    """The figures of a `DataReport` that grow while the logs are read."""

    source_sizes: list[int]
    left_out: Counter[str] = field(default_factory=Counter)
    rule_hints: int = 0
    not_stored: dict[int, str] = field(default_factory=dict)  # The reason, by the example's number in the logs.
    turn_notes: Counter[str] = field(default_factory=Counter)

    def rows_of(self, examples: Iterable[Prepared]) -> Iterator[Row]:
        """Count every example, and yield the rows of those that are kept."""
        for number, example in enumerate(examples):
            self.turn_notes.update(example.turn_notes)
            if example.row is None:
                self.left_out[example.why_left_out] += 1
                self.not_stored[number] = example.why_left_out
            else:
                self.source_sizes[example.source] += 1
                self.rule_hints += example.rule_hints
                yield example.row


def _skip_bad_record(record: object) -> None:
    """The survey has refused each bad record or set it aside, so a later pass has nothing to do with it."""


@dataclass(frozen=True)
class Preparation:
    """Everything that decides a store's tokens. Equal preparations give the same store."""

    data: DataSettings
    kind: ExampleKind
    template_setup: TemplateSetup
    settings: TokenSettings

    def load(self, cache_dir: Path, strict: bool) -> tuple[Store, DataReport]:
        """If `strict`, a session with no outcome is refused rather than left out, and so is dropping most sessions."""
        origins = self._reader.origins()
        entry = cache_dir / self._cache_key(origins)
        try:
            cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)  # Token ids are session text.
            with cache.lock_of(entry):  # One rank prepares, and the others wait for it.
                if not entry.exists():
                    self._write(entry, strict)
                cache.write_origins(entry, origins)
                report = DataReport.model_validate_json((entry / _REPORT_FILE).read_bytes())
                store = Store(entry / cache.TOKENS_FILE)
            cache.prune(cache_dir, entry, origins)
        except OSError as error:
            raise InputError(f"data.cache_dir: cannot write to {cache_dir} ({error}); name another folder.") from None
        if strict and NO_OUTCOME in report.sessions_left_out:
            # A preview wrote this entry, and let such sessions pass. A strict survey refuses the first by its line.
            for _ in self._survey(Counter(), strict):
                pass
        if strict:
            require_most_kept(len(store), report.sessions_left_out.get(HOLDS_PERSONAL_DATA, 0))
        return store, report

    def stored_sessions(self, store: Store) -> Iterator[tuple[int, Session]]:
        """Each of the store's sessions as it was tokenized, after its row."""
        for fate in self.fates(store):
            if fate.row is not None:
                yield fate.row, fate.session

    def fates(self, store: Store) -> Iterator[Fate]:
        """Every session of the logs, in their order."""
        rows = store.rows_by_id()
        not_stored = dict(json.loads(store.path.with_name(_NOT_STORED_FILE).read_bytes()))
        example_numbers = count()
        # The other modes change no session that they keep, so the slow scan need not run again.
        gate = TrainingGate(self.data) if self.data.privacy == "pseudonymize" else None
        for where, logged, is_repeat in self._reader.sessions_and_repeats(_skip_bad_record):
            if is_repeat:
                yield Fate(where, logged, why_left_out=REPEATED)
                continue
            self._adapt_to_version(logged)
            reason = self.kind.why_not_qualifying(where, logged) or not_stored.get(next(example_numbers))
            if reason:
                yield Fate(where, logged, why_left_out=reason)
                continue
            session = gate.cleared(logged) if gate else logged
            if session and session.id in rows:
                yield Fate(where, session, rows[session.id])

    def session_tokenizer(self, template: str, **changes: Any) -> SessionTokenizer:
        """A tokenizer like the one that made the store, but for `changes` to its `TokenSettings`."""
        return self.template_setup.session_tokenizer(template, self.settings.changed(**changes))

    def _cache_key(self, origins: list[cache.Origin]) -> str:
        parts = [
            [origin.content for origin in origins],
            [source.key for source in self.data.sources],
            code_digest(*_PACKAGES_THAT_SHAPE_TOKENS).hex(),
            self.data.default_outcome,
            self.data.privacy,
            self.data.not_personal,
            type(self.kind).__name__,
            self.settings.model_dump(),
            self.template_setup.identity(),
            transformers.__version__,
        ]
        return cache.name_for(json.dumps(parts, default=str))

    @cached_property
    def _reader(self) -> SourceReader:
        """Kept, so that every pass reads the same revision of a dataset."""
        return SourceReader(self.data)

    def _read(self, set_aside: SetAside | None) -> Iterator[Located]:
        for where, session in self._reader.sessions(set_aside):
            self._adapt_to_version(session)
            yield where, session

    def _adapt_to_version(self, session: Session) -> None:
        if self.settings.as_version_1:  # That version imitated failed calls too.
            for message in session.messages:
                message.is_error = None

    def _survey(self, left_out: Counter[str], strict: bool) -> Iterator[Located]:
        """The first pass, which deals with bad records. It yields the conversations that the template must show."""
        with setting_aside(self.data.bad_records) as set_aside:
            for where, session in self.kind.qualifying(self._read(set_aside), left_out, strict):
                for conversation in self.kind.conversations(session):
                    yield where, conversation
        if self._reader.repeated:
            left_out[REPEATED] = self._reader.repeated

    def _examples(self) -> Iterator[Example]:
        """The second pass. The survey has counted the sessions that do not qualify, and found every opt-out."""
        opted_out = self._reader.opted_out
        for where, session in self.kind.qualifying(self._read(_skip_bad_record), left_out=Counter(), strict=False):
            has_opted_out_elsewhere = bool(opted_out) and session.fingerprint() in opted_out
            yield Example(where, session, self._reader.current_source, has_opted_out_elsewhere)

    def _write(self, entry: Path, strict: bool) -> None:
        counts = _Counts(source_sizes=[0] * len(self.data.sources))
        workload = Workload()
        conversations = workload.measuring(self._survey(counts.left_out, strict))
        template = self.template_setup.choose(conversations, self.settings.template_kwargs)
        row_maker = RowMaker(self.kind, self.template_setup, template.source, self.settings)

        draft = entry.with_suffix(".draft")
        draft.mkdir(mode=0o700, exist_ok=True)
        try:
            with closing(row_maker.prepare_all(self._examples(), workload.workers())) as examples:
                digest = write_store(draft / cache.TOKENS_FILE, counts.rows_of(examples))
            report = DataReport(
                template=template.source,
                stand_in_reason=template.stand_in_reason,
                source_sizes=counts.source_sizes,
                sessions_left_out=counts.left_out,
                rule_hints=counts.rule_hints,
                turn_notes=+counts.turn_notes,
                reading=self._reader.counts,
                digest=digest,
            )
            (draft / _REPORT_FILE).write_text(report.model_dump_json(), encoding="utf-8")
            (draft / _NOT_STORED_FILE).write_text(json.dumps(list(counts.not_stored.items())), encoding="utf-8")
            draft.rename(entry)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
