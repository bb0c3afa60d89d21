"""Turn a sessions file into a token store, once for each combination of data, tokenizer, template and settings."""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

import transformers
from filelock import FileLock
from pydantic import BaseModel
from transformers import PreTrainedTokenizerBase

from rwx_lightning.batching.paths import Segment
from rwx_lightning.batching.segments import SessionTokenizer, TokenSettings
from rwx_lightning.batching.store import Store, write_store
from rwx_lightning.batching.template import TemplateError, stop_clock
from rwx_lightning.batching.template_choice import choose_template, features
from rwx_lightning.errors import InputError
from rwx_lightning.sessions.reader import open_sessions
from rwx_lightning.sessions.routing import trainable_sessions
from rwx_lightning.sessions.schema import Outcome


class DataReport(BaseModel):
    """What preparation did with the file."""

    template: str
    stand_in_reason: str | None  # Why the packaged template replaced the model's own.
    sessions_left_out: dict[str, int]
    turn_notes: dict[str, int]
    digest: str


@dataclass(frozen=True)
class Preparation:
    path: Path
    tokenizer: PreTrainedTokenizerBase
    chat_template: str | None
    default_outcome: Outcome | None
    settings: TokenSettings
    today: date

    def load(self, cache_dir: Path) -> tuple[Store, DataReport]:
        folder = cache_dir / self._key()
        try:
            cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)  # Token ids are session text.
            with FileLock(folder.with_suffix(".lock")):  # One rank prepares, and the others wait for it.
                if not folder.exists():
                    self._write(folder)
        except OSError as error:
            raise InputError(f"data.cache_dir: cannot write to {cache_dir} ({error}); name another folder.") from None
        return Store(folder / "tokens.arrow"), DataReport.model_validate_json((folder / "report.json").read_bytes())

    def _key(self) -> str:
        with open_sessions(self.path) as file:
            if not file.seekable():
                raise InputError(f"data.path: {self.path} is a pipe, and is read more than once; save it as a file.")
            key = hashlib.file_digest(file, "sha256")
        # The code is part of the key, so an upgrade never reads tokens that it would not have written.
        package = Path(__file__).parents[1]
        for source in sorted([*package.glob("sessions/*.py"), *package.glob("batching/*.*")]):
            key.update(source.read_bytes())
        templates = self.chat_template or self.tokenizer.chat_template
        parts = [
            self.path.name,
            self.default_outcome,
            asdict(self.settings),
            templates,
            self.today if "strftime_now" in str(templates) else None,
            self.tokenizer.special_tokens_map,
            self.tokenizer.backend_tokenizer.to_str(),
            transformers.__version__,
        ]
        key.update(json.dumps(parts, default=str).encode())
        return key.hexdigest()[:32]

    def _write(self, folder: Path) -> None:
        # A first quick pass finds any bad line before the slow one starts, and what the template must show.
        needed: dict[str, str] = {}
        left_out: Counter[str] = Counter()
        for where, session in trainable_sessions(self.path, self.default_outcome, left_out):
            needed = dict.fromkeys(features(session), where) | needed
        template, reason = choose_template(self.tokenizer, self.chat_template, self.settings.template_kwargs, needed)
        tokenizer = SessionTokenizer(self.tokenizer, stop_clock(template, self.today), self.settings)

        draft = folder.with_suffix(".draft")
        draft.mkdir(mode=0o700, exist_ok=True)
        try:
            digest = write_store(draft / "tokens.arrow", self._tokenized(tokenizer, left_out))
            report = DataReport(
                template=template,
                stand_in_reason=reason,
                sessions_left_out=left_out,
                turn_notes=+tokenizer.counts,
                digest=digest,
            )
            (draft / "report.json").write_text(report.model_dump_json(), encoding="utf-8")
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _tokenized(
        self, tokenizer: SessionTokenizer, left_out: Counter[str]
    ) -> Iterator[tuple[str | None, list[Segment]]]:
        for where, session in trainable_sessions(self.path, self.default_outcome, Counter()):
            try:
                segments = tokenizer.segments(session)
            except TemplateError as error:
                raise InputError(
                    f"{where}: the chat template fails on this session: {error}. "
                    "Change the session or set model.chat_template."
                ) from None
            if segments:
                yield session.group, segments
            else:
                left_out["no turn within data.max_length"] += 1
