"""Turn a sessions file into a token store, once for each combination of data, tokenizer, template and settings."""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from pydantic import BaseModel
from transformers import PreTrainedTokenizerBase

from rwx_lightning.errors import InputError
from rwx_lightning.files import whole_file
from rwx_lightning.fingerprints import code_digest
from rwx_lightning.logs.reader import Reader, setting_aside
from rwx_lightning.privacy.for_training import HOLDS_PERSONAL_DATA, TrainingGate, require_most_kept
from rwx_lightning.privacy.opt_outs import OptOuts
from rwx_lightning.routing.pairs import sides, trainable_pairs
from rwx_lightning.routing.turns import NO_OUTCOME, trainable_sessions, trained_turns
from rwx_lightning.sessions.hinting import is_made_by_rule, wordings
from rwx_lightning.sessions.schema import Session
from rwx_lightning.settings.training import DataSettings
from rwx_lightning.tokenizing import cache
from rwx_lightning.tokenizing.paths import Segment
from rwx_lightning.tokenizing.segments import HISTORY_NOT_SHOWN, SessionTokenizer, TokenSettings
from rwx_lightning.tokenizing.store import RevisedStore, Store, write_store
from rwx_lightning.tokenizing.template import TemplateError, stop_clock
from rwx_lightning.tokenizing.template_choice import choose_template, features

_RULE_HINTS = "hint made by rule"


class HintChoice(NamedTuple):
    """What the check made of a turn's hint."""

    row: int  # Of the session in the store.
    turn: int
    wording: int | None  # Its place among the turn's wordings, or None if none passed.


class DataReport(BaseModel):
    """What preparation did with the file."""

    template: str
    stand_in_reason: str | None  # Why the packaged template replaced the model's own.
    sessions_left_out: dict[str, int]
    turn_notes: dict[str, int]
    reading: dict[str, int]
    rule_hints: int  # Corrected turns whose hint is made by rule, and so must pass the check with the model.
    digest: str


@dataclass(frozen=True)
class Preparation:
    data: DataSettings
    tokenizer: PreTrainedTokenizerBase
    chat_template: str | None
    settings: TokenSettings
    today: date
    pairs: bool

    def load(self, cache_dir: Path, strict: bool) -> tuple[Store, DataReport]:
        """If `strict`, a session with no outcome is refused rather than left out, and so is dropping most sessions."""
        reader = Reader(self.data.path, self.data, key="data.path")
        origin = self._origin(reader)
        folder = cache_dir / self._key(origin)
        try:
            cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)  # Token ids are session text.
            with cache.lock_of(folder):  # One rank prepares, and the others wait for it.
                if not folder.exists():
                    self._write(folder, reader, strict)
                origin.write(folder)
                report = DataReport.model_validate_json((folder / "report.json").read_bytes())
                store = Store(folder / "tokens.arrow")
            cache.prune(cache_dir, folder, origin)
        except OSError as error:
            raise InputError(f"data.cache_dir: cannot write to {cache_dir} ({error}); name another folder.") from None
        if strict and NO_OUTCOME in report.sessions_left_out:  # A preview has prepared it.
            self._survey(reader, strict)
        if strict:
            require_most_kept(len(store), report.sessions_left_out.get(HOLDS_PERSONAL_DATA, 0))
        return store, report

    def stored_sessions(self, store: Store) -> Iterator[tuple[int, Session]]:
        """Each of the store's sessions as it was tokenized, with its row."""
        rows = {name: row for row, name in enumerate(store.ids())}
        reader = Reader(self.data.path, self.data, key="data.path", set_aside=lambda record: None)
        gate = TrainingGate(self.data) if self.data.privacy == "pseudonymize" else None  # Else none has changed.
        for _, read in self._trainable(self._allowed(reader), Counter()):
            session = gate.cleared(read) if gate else read
            if session and session.id in rows:
                yield rows[session.id], session

    def session_tokenizer(self, template: str, **changes: Any) -> SessionTokenizer:
        return SessionTokenizer(self.tokenizer, stop_clock(template, self.today), replace(self.settings, **changes))

    def revised(self, store: Store, template: str, choices: list[HintChoice]) -> Store:
        """The store with the chosen hints. Only the sessions whose hints change are tokenized again."""
        changes: dict[int, dict[int, int | None]] = {}
        for row, turn, wording in choices:
            if wording != 0:
                changes.setdefault(row, {})[turn] = wording
        if not changes:
            return Store(store.path)
        tokenizer = self.session_tokenizer(template)

        def tokenized() -> Iterator[tuple[Session, list[Segment]]]:
            for row, session in self.stored_sessions(store):
                if row not in changes:
                    continue
                for turn, wording in changes[row].items():
                    message = session.messages[turn]
                    message.hint = None if wording is None else dict(enumerate(wordings(message))).get(wording)
                if trained_turns(session) and (segments := tokenizer.segments(session)):
                    yield session, segments

        path = store.path.with_stem(hashlib.sha256(repr(sorted(changes.items())).encode()).hexdigest()[:32])
        with cache.lock_of(store.path.parent):
            if not path.exists():
                with whole_file(path) as draft:
                    write_store(draft, tokenized())
        return RevisedStore(store.path, path, list(changes))

    def _origin(self, reader: Reader) -> cache.Origin:
        users = sorted(OptOuts(self.data.opt_out_list).users or ())
        content = hashlib.sha256(json.dumps([reader.fingerprint(), users]).encode()).hexdigest()
        return cache.Origin(str(self.data.path.resolve()), [str(file.resolve()) for file in reader.files], content)

    def _key(self, origin: cache.Origin) -> str:
        key = hashlib.sha256(origin.content.encode())
        key.update(code_digest("sessions", "tool_calls", "logs", "routing", "privacy", "tokenizing", "batching"))
        templates = self.chat_template or self.tokenizer.chat_template
        parts = [
            self.data.default_outcome,
            self.data.privacy,
            self.data.not_personal,
            self.pairs,
            asdict(self.settings),
            templates,
            self.today if "strftime_now" in str(templates) else None,
            self.tokenizer.special_tokens_map,
            self.tokenizer.backend_tokenizer.to_str(),
            transformers.__version__,
        ]
        key.update(json.dumps(parts, default=str).encode())
        return key.hexdigest()[:32]

    def _allowed(self, reader: Reader) -> Iterator[tuple[str, Session]]:
        for where, session in OptOuts(self.data.opt_out_list).flagged(reader):
            if self.settings.as_version_1:  # It imitated failed calls.
                for message in session.messages:
                    message.is_error = None
            yield where, session

    def _trainable(
        self, sessions: Iterable[tuple[str, Session]], left_out: Counter[str]
    ) -> Iterator[tuple[str, Session]]:
        if self.pairs:
            return trainable_pairs(sessions, left_out)
        return trainable_sessions(sessions, self.data.default_outcome, left_out)

    def _survey(self, reader: Reader, strict: bool) -> tuple[dict[str, str], Counter[str]]:
        """A quick pass finds any bad record before the slow one starts, and what the template must show."""

        def checked() -> Iterator[tuple[str, Session]]:
            for where, session in self._allowed(reader):
                if strict and not (self.pairs or session.outcome or self.data.default_outcome or session.opted_out):
                    raise InputError(
                        f"{where}: the session has no `outcome`; add success, failure or incomplete, "
                        "or set data.default_outcome."
                    )
                yield where, session

        needed: dict[str, str] = {}
        left_out: Counter[str] = Counter()
        with setting_aside(self.data.bad_records) as reader.set_aside:
            for where, session in self._trainable(checked(), left_out):
                for side in sides(session) if self.pairs else [session]:
                    needed = dict.fromkeys(features(side), where) | needed
        reader.set_aside = lambda record: None
        return needed, left_out

    def _write(self, folder: Path, reader: Reader, strict: bool) -> None:
        needed, left_out = self._survey(reader, strict)
        template, reason = choose_template(self.tokenizer, self.chat_template, self.settings.template_kwargs, needed)
        tokenizer = self.session_tokenizer(template)

        draft = folder.with_suffix(".draft")
        draft.mkdir(mode=0o700, exist_ok=True)
        try:
            digest = write_store(draft / "tokens.arrow", self._tokenized(reader, tokenizer, left_out))
            report = DataReport(
                template=template,
                stand_in_reason=reason,
                sessions_left_out=left_out,
                rule_hints=tokenizer.counts.pop(_RULE_HINTS, 0),
                turn_notes=+tokenizer.counts,
                reading=reader.counts,
                digest=digest,
            )
            (draft / "report.json").write_text(report.model_dump_json(), encoding="utf-8")
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _tokenized(
        self, reader: Reader, tokenizer: SessionTokenizer, left_out: Counter[str]
    ) -> Iterator[tuple[Session, list[Segment]]]:
        gate = TrainingGate(self.data)
        for where, read in self._trainable(self._allowed(reader), Counter()):
            session = gate.cleared(read)
            if session is None:
                left_out[HOLDS_PERSONAL_DATA] += 1
                continue
            hidden = tokenizer.counts[HISTORY_NOT_SHOWN]
            try:
                segments = tokenizer.pair(session) if self.pairs else tokenizer.segments(session)
            except TemplateError as error:
                raise InputError(
                    f"{where}: the chat template fails on this session: {error}. "
                    "Change the session or set model.chat_template."
                ) from None
            if segments:
                corrected = [turn.index for segment in segments for turn in segment.turns if turn.teacher]
                tokenizer.counts[_RULE_HINTS] += sum(is_made_by_rule(session.messages[turn]) for turn in corrected)
                yield read.model_copy(update={"group": session.group}), segments  # Its fingerprint is the log's.
            else:
                of_pairs = "past data.max_length, or with sides that the template shows alike"
                reason = of_pairs if self.pairs else "no turn within data.max_length"
                if tokenizer.counts[HISTORY_NOT_SHOWN] > hidden:
                    reason = "with a message that the chat template cannot show"
                left_out[reason] += 1
