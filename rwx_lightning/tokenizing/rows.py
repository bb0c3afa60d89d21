"""The slow pass of preparation: clear each example of personal data and make its row of the store, on all cores."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rwx_lightning.errors import InputError
from rwx_lightning.privacy.for_training import HOLDS_PERSONAL_DATA, TrainingGate
from rwx_lightning.sessions.hinting import is_made_by_rule
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.cores import usable_cores, usable_memory
from rwx_lightning.tokenizing.example_kinds import ExampleKind, Located
from rwx_lightning.tokenizing.paths import Segment, turns_in
from rwx_lightning.tokenizing.segments import HISTORY_NOT_SHOWN, SessionTokenizer, TokenSettings
from rwx_lightning.tokenizing.sources import OPTED_OUT_ELSEWHERE
from rwx_lightning.tokenizing.store import Row, row_of
from rwx_lightning.tokenizing.template import TemplateError
from rwx_lightning.tokenizing.template_choice import TemplateSetup
from rwx_lightning.tokenizing.workers import map_in_order

# Work is counted in characters to tokenize. A million take about a second.
_WORK_PER_MESSAGE = 200  # For rendering it.
_WORK_PER_JOB = 100_000
_WORK_PER_WORKER = 4_000_000  # It takes about as long to start one.
_MEMORY_PER_WORKER = 2 * 2**30  # Besides its session. It needs far less, which leaves room for the ranks.


class Example(NamedTuple):
    """A session that qualifies, as it was logged."""

    where: str  # `FILE:LINE`
    session: Session
    source: int  # The number of its source.
    has_opted_out_elsewhere: bool


class Prepared(NamedTuple):
    """What became of an example. It has either a row, or a reason why it is left out."""

    source: int
    turn_notes: dict[str, int]  # As in `SessionTokenizer.counts`.
    row: Row | None = None
    why_left_out: str = ""
    rule_hints: int = 0


def _work_of(session: Session) -> int:
    work = 0
    for message in session.messages:
        work += _WORK_PER_MESSAGE + len(message.content or "") + len(message.reasoning_content or "")
        for call in message.tool_calls or ():
            work += len(call.function.arguments)
    return work


@dataclass
class Workload:
    """The size of the slow pass, which the survey adds up."""

    work: int = 0
    largest_memory: int = 0  # The bytes that one session may take.

    def measuring(self, conversations: Iterable[Located]) -> Iterator[Located]:
        for where, conversation in conversations:
            work = _work_of(conversation)
            self.work += work
            # If history is rewritten, every other message has a path: half the session, at about a byte a character.
            self.largest_memory = max(self.largest_memory, len(conversation.messages) * work // 4)
            yield where, conversation

    def workers(self) -> int:
        """This process works too. Other ranks wait for the cache's lock meanwhile, so their cores are free."""
        worth_starting = self.work // _WORK_PER_WORKER
        fitting = usable_memory() // (_MEMORY_PER_WORKER + self.largest_memory)
        return min(worth_starting, usable_cores() - 1, fitting)


@dataclass(frozen=True)
class RowMaker:
    """Prepares examples. Workers get a copy before its first use, and each builds its own gate and tokenizer."""

    kind: ExampleKind
    template_setup: TemplateSetup
    template: str
    settings: TokenSettings

    def prepare_all(self, examples: Iterable[Example], workers: int) -> Generator[Prepared]:
        """In order, and the same with any number of workers."""
        with closing(map_in_order(self._prepare_job, _jobs(examples), workers)) as results:
            for prepared in results:
                yield from prepared

    @cached_property
    def _gate(self) -> TrainingGate:
        return TrainingGate(self.kind.data)

    @cached_property
    def _tokenizer(self) -> SessionTokenizer:
        return self.template_setup.session_tokenizer(self.template, self.settings)

    def _prepare_job(self, examples: list[Example]) -> list[Prepared]:
        return [self._prepare(example) for example in examples]

    def _prepare(self, example: Example) -> Prepared:
        if example.has_opted_out_elsewhere:
            return Prepared(example.source, {}, why_left_out=OPTED_OUT_ELSEWHERE)
        session = self._gate.cleared(example.session)
        if session is None:
            return Prepared(example.source, {}, why_left_out=HOLDS_PERSONAL_DATA)

        self._tokenizer.counts.clear()
        try:
            segments = self.kind.tokenize(session, self._tokenizer)
        except TemplateError as error:
            raise InputError(
                f"{example.where}: the chat template fails on this session: {error}. "
                "Change the session or set model.chat_template."
            ) from None
        notes = dict(self._tokenizer.counts)

        if segments:
            # The store takes the fingerprint of the session as it was logged, but the group with any stand-ins.
            row = row_of(example.session.model_copy(update={"group": session.group}), segments)
            return Prepared(example.source, notes, row, rule_hints=_count_rule_hints(session, segments))
        if notes.get(HISTORY_NOT_SHOWN):
            return Prepared(example.source, notes, why_left_out="with a message that the chat template cannot show")
        return Prepared(example.source, notes, why_left_out=self.kind.why_no_segments)


def _jobs(examples: Iterable[Example]) -> Iterator[list[Example]]:
    job = []
    work = 0
    for example in examples:
        job.append(example)
        work += _work_of(example.session)
        if work >= _WORK_PER_JOB:
            yield job
            job = []
            work = 0
    if job:
        yield job


def _count_rule_hints(session: Session, segments: list[Segment]) -> int:
    corrected = [session.messages[turn.index] for turn in turns_in(segments) if turn.teacher]
    return sum(1 for message in corrected if is_made_by_rule(message))
