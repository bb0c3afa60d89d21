"""The check: the hinted teacher goes on from the start of the faulty span, and must write an acceptable call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from rwx_lightning.generation import continuing
from rwx_lightning.generation.call_syntax import CallSyntax
from rwx_lightning.generation.continuing import Gathered
from rwx_lightning.generation.drafts import Draft
from rwx_lightning.hints.acceptance import FOLLOWS_ORDER, Choices, Mistake, in_reverse_order
from rwx_lightning.hints.verdicts import PASSED, VerdictCache
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.sessions.hinting import is_made_by_rule
from rwx_lightning.sessions.schema import Function, Session
from rwx_lightning.sessions.values import json_object
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.segments import SessionTokenizer
from rwx_lightning.tokenizing.template import TemplateError

CANNOT_TRY = "cannot be tried, as the turn is too long, or its span or calls cannot be found in this template"

_SPARE_TOKENS = 128  # The teacher may write twice as much as the rest of the recorded turn, and this many tokens more.


@dataclass(eq=False)
class Case:
    """A mistake, the wordings of its hint in the order to try them, and the verdict on each that was tried."""

    mistake: Mistake
    wordings: list[str]
    verdicts: list[str] = field(default_factory=list)

    @property
    def passing(self) -> int | None:
        """The index of the wording that passed, if one has."""
        if PASSED not in self.verdicts:
            return None
        return self.verdicts.index(PASSED)

    @property
    def is_open(self) -> bool:
        return self.passing is None and len(self.verdicts) < len(self.wordings)

    @property
    def next_wording(self) -> str:
        return self.wordings[len(self.verdicts)]


@dataclass(eq=False)
class _Attempt:
    """The teacher's try at one mistake, under one wording."""

    mistake: Mistake
    syntax: CallSyntax
    sound_start: Tokens  # The turn's recorded text before the span. The draft's prompt ends with it.
    draft: Draft


class HintCheck:
    """Has the teacher write calls under hints, and gives a verdict on each hint. Verdicts are cached on disk."""

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: PreTrainedTokenizerBase,
        session_tokenizer: SessionTokenizer,
        cache_dir: Path,
        max_tokens: int,
        gathered: Gathered = lambda work: work(),
    ) -> None:
        """`session_tokenizer` must give whole turns, each under its own hint alone."""
        self._backbone = backbone
        self._tokenizer = tokenizer
        self._session_tokenizer = session_tokenizer
        self._max_tokens = max_tokens
        self._gathered = gathered
        self._cache = VerdictCache(cache_dir, backbone.as_given)
        self._syntax_of = cache(_syntax_of)

    def run(self, cases: Sequence[Case]) -> None:
        """Try each case's wordings until one passes. Under FSDP every rank calls this, with cases of its own."""
        while self._backbone.mesh.passes_in_step(any(case.is_open for case in cases)):
            self._try_next_wordings([case for case in cases if case.is_open])

    def _try_next_wordings(self, cases: list[Case]) -> None:
        """Add one verdict to each case, from the cache where it has one."""
        attempts: dict[Case, _Attempt] = {}
        cache_files: dict[Case, Path] = {}
        for case in cases:
            attempt = self._attempt(case.mistake, case.mistake.session, case.next_wording)
            if attempt is None:
                case.verdicts.append(CANNOT_TRY)
                continue
            cache_files[case] = self._cache_file(attempt)
            if cached := self._cache.read(cache_files[case]):
                case.verdicts.append(cached)
            else:
                attempts[case] = attempt
        for case, verdict in self._verdicts(attempts).items():
            case.verdicts.append(verdict)
            self._cache.write(cache_files[case], verdict)

    def _cache_file(self, attempt: _Attempt) -> Path:
        mistake = attempt.mistake
        session = mistake.session
        facts = session.fingerprint(), session.outcome, mistake.turn, sorted(mistake.copied_arguments())
        return self._cache.file_for(attempt.draft.prompt.tobytes(), facts)

    def _verdicts(self, attempts: dict[Case, _Attempt]) -> dict[Case, str]:
        verdicts: dict[Case, str] = {}
        unconfirmed: dict[Case, Choices] = {}
        for case, calls in self._written_calls(attempts).items():
            if objection := case.mistake.objection(calls):
                verdicts[case] = objection
                continue
            assert calls
            if choices := case.mistake.unconfirmed_choices(calls):
                unconfirmed[case] = choices
                verdicts[case] = FOLLOWS_ORDER  # This stands unless the teacher chooses the same again.
            else:
                verdicts[case] = PASSED
        for case in self._chosen_again_in_reverse_order(unconfirmed):
            verdicts[case] = PASSED
        return verdicts

    def _chosen_again_in_reverse_order(self, choices: dict[Case, Choices]) -> list[Case]:
        """The cases in which the teacher picks the same values when every list is reversed."""
        attempts = {}
        for case in choices:
            session, hint = in_reverse_order(case.mistake.session, case.next_wording)
            if attempt := self._attempt(case.mistake, session, hint):
                attempts[case] = attempt
        confirmed = []
        for case, calls in self._written_calls(attempts).items():
            if calls and case.mistake.unconfirmed_choices(calls) == choices[case]:
                confirmed.append(case)
        return confirmed

    def _attempt(self, mistake: Mistake, session: Session, hint: str) -> _Attempt | None:
        """The teacher's prompt for this hint, or None if the hint cannot be tried."""
        syntax = self._syntax_of(self._session_tokenizer.renderer(session))
        turn = self._session_tokenizer.hinted_turns(session, {mistake.turn: hint}).get(mistake.turn)
        if not (syntax and turn and turn.teacher):
            return None
        message = session.messages[mistake.turn]
        # A template may write the span otherwise than the log does. The whole turn then counts as faulty.
        is_span_lost = message.faulty_span and len(turn.faulty) == len(turn.targets)
        if is_span_lost and is_made_by_rule(message):  # On a whole turn, a rule's hint does harm.
            return None

        sound_length = turn.faulty.start
        prompt = turn.teacher.path[: turn.teacher.start + sound_length]
        limit = 2 * (len(turn.targets) - sound_length) + _SPARE_TOKENS
        if self._backbone.position_limit:
            limit = min(limit, self._backbone.position_limit - len(prompt))
        end_of_turn = int(turn.targets[-1])
        draft = Draft(prompt, {end_of_turn, self._tokenizer.eos_token_id}, limit)
        return _Attempt(mistake, syntax, turn.targets[:sound_length], draft)

    def _written_calls(self, attempts: dict[Case, _Attempt]) -> dict[Case, list[Function] | None]:
        """Have the teacher write. Under FSDP every rank must get here, even with no attempts."""
        drafts = [attempt.draft for attempt in attempts.values()]
        continuing.write(self._backbone, drafts, self._max_tokens, self._gathered)
        return {case: self._calls_in(attempt) for case, attempt in attempts.items()}

    def _calls_in(self, attempt: _Attempt) -> list[Function] | None:
        """The calls of the turn that the teacher finished, or None if they are broken or the turn was cut off."""
        tokens = [*attempt.sound_start.tolist(), *attempt.draft.written]
        text = self._tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)
        calls = attempt.syntax.calls(text, attempt.mistake.tools)
        if calls and not attempt.draft.has_stopped:
            return None
        if calls and any(json_object(call.arguments) is None for call in calls):
            return None
        return calls


def _syntax_of(renderer: Renderer) -> CallSyntax | None:
    try:
        return CallSyntax(renderer)
    except TemplateError:
        return None
