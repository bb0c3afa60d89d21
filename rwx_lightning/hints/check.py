"""The check: the hinted teacher goes on from the start of the faulty span, and must write an acceptable call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from rwx_lightning.generation import continuing
from rwx_lightning.generation.call_syntax import CallSyntax
from rwx_lightning.generation.continuing import Draft, Gathered
from rwx_lightning.hints.acceptance import FOLLOWS_ORDER, Mistake, in_reverse_order
from rwx_lightning.hints.verdicts import PASSED, VerdictCache
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.sessions.hinting import is_made_by_rule
from rwx_lightning.sessions.schema import Function, Session
from rwx_lightning.tokenizing.encoder import Tokens
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.segments import SessionTokenizer
from rwx_lightning.tokenizing.template import TemplateError

CANNOT_TRY = "cannot be tried, as the turn is too long, or its span or calls cannot be found in this template"

_SPARE_TOKENS = 128  # The teacher may write this many more than twice the rest of the recorded turn.


@dataclass(eq=False)
class Case:
    """A mistake, the wordings of its hint in the order to try them, and the verdict on each that was tried."""

    mistake: Mistake
    wordings: list[str]
    verdicts: list[str] = field(default_factory=list)

    @property
    def passing(self) -> int | None:
        return self.verdicts.index(PASSED) if PASSED in self.verdicts else None

    @property
    def is_open(self) -> bool:
        return self.passing is None and len(self.verdicts) < len(self.wordings)

    @property
    def next_wording(self) -> str:
        return self.wordings[len(self.verdicts)]


@dataclass(eq=False)
class _Attempt:
    mistake: Mistake
    syntax: CallSyntax
    sound_start: Tokens  # The turn's recorded text before the span.
    draft: Draft


class HintCheck:
    def __init__(
        self,
        backbone: Backbone,
        tokenizer: PreTrainedTokenizerBase,
        sessions: SessionTokenizer,
        cache_dir: Path,
        max_tokens: int,
        gathered: Gathered = lambda work: work(),
    ) -> None:
        """`sessions` must give whole turns, each under its own hint alone."""
        self._backbone, self._tokenizer, self._sessions = backbone, tokenizer, sessions
        self._max_tokens, self._gathered = max_tokens, gathered
        self._cache = VerdictCache(cache_dir, backbone.as_given)
        self._syntax = cache(_syntax_of)

    def run(self, cases: Sequence[Case]) -> None:
        """Try each case's wordings until one passes. Under FSDP every rank calls this, with cases of its own."""
        while self._backbone.mesh.passes_in_step(any(case.is_open for case in cases)):
            self._try_next_wordings([case for case in cases if case.is_open])

    def _try_next_wordings(self, cases: list[Case]) -> None:
        attempts: dict[Case, _Attempt] = {}
        places: dict[Case, Path] = {}
        for case in cases:
            mistake, session = case.mistake, case.mistake.session
            attempt = self._attempt(mistake, session, case.next_wording)
            if attempt is None:
                case.verdicts.append(CANNOT_TRY)
                continue
            facts = session.fingerprint(), session.outcome, mistake.turn, sorted(mistake.copied_arguments())
            places[case] = self._cache.place(attempt.draft.prompt.tobytes(), facts)
            if known := self._cache.read(places[case]):
                case.verdicts.append(known)
            else:
                attempts[case] = attempt
        for case, verdict in self._verdicts(attempts).items():
            case.verdicts.append(verdict)
            self._cache.write(places[case], verdict)

    def _verdicts(self, attempts: dict[Case, _Attempt]) -> dict[Case, str]:
        verdicts: dict[Case, str] = {}
        choices: dict[Case, Any] = {}
        reordered: dict[Case, _Attempt] = {}
        for case, calls in self._written_calls(attempts).items():
            mistake = case.mistake
            verdicts[case] = mistake.objection(calls) or PASSED
            if verdicts[case] == PASSED and calls and (chosen := mistake.unconfirmed_choices(calls)):
                verdicts[case], choices[case] = FOLLOWS_ORDER, chosen  # Until it has chosen the same again.
                if attempt := self._attempt(mistake, *in_reverse_order(mistake.session, case.next_wording)):
                    reordered[case] = attempt
        for case, calls in self._written_calls(reordered).items():
            if calls and case.mistake.unconfirmed_choices(calls) == choices[case]:
                verdicts[case] = PASSED
        return verdicts

    def _attempt(self, mistake: Mistake, session: Session, hint: str) -> _Attempt | None:
        syntax = self._syntax(self._sessions.renderer(session))
        turn = self._sessions.hinted_turns(session, {mistake.turn: hint}).get(mistake.turn)
        if not (syntax and turn and turn.teacher):
            return None
        message = session.messages[mistake.turn]
        if is_made_by_rule(message) and message.faulty_span and len(turn.faulty) == len(turn.targets):
            return None  # This template writes the span otherwise, and a rule's hint does harm on a whole turn.
        sound = turn.faulty.start
        prompt = turn.teacher.path[: turn.teacher.start + sound]
        limit = 2 * (len(turn.targets) - sound) + _SPARE_TOKENS
        if self._backbone.position_limit:
            limit = min(limit, self._backbone.position_limit - len(prompt))
        stops = {int(turn.targets[-1]), self._tokenizer.eos_token_id}
        return _Attempt(mistake, syntax, turn.targets[:sound], Draft(prompt, stops, limit))

    def _written_calls(self, attempts: dict[Case, _Attempt]) -> dict[Case, list[Function] | None]:
        drafts = [attempt.draft for attempt in attempts.values()]
        continuing.write(self._backbone, drafts, self._max_tokens, self._gathered)
        return {case: self._calls_in(attempt) for case, attempt in attempts.items()}

    def _calls_in(self, attempt: _Attempt) -> list[Function] | None:
        text = self._tokenizer.backend_tokenizer.decode(
            [*attempt.sound_start.tolist(), *attempt.draft.written], skip_special_tokens=False
        )
        calls = attempt.syntax.calls(text, attempt.mistake.tools)
        return None if calls and not attempt.draft.has_stopped else calls


def _syntax_of(renderer: Renderer) -> CallSyntax | None:
    try:
        return CallSyntax(renderer)
    except TemplateError:
        return None
