"""What each wording of a hint does to the teacher, by forward passes over the trainer's prefix trees.

Shapes: T tokens of a turn, its reasoning and then its action; C of them in a chunk; H hints; V vocabulary;
E hidden size.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.packing import pack
from rwx_lightning.learning.per_token import forward_kl
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.tokenizing.paths import Segment, Span, Turn

_CHUNK_TOKENS = 128  # Logits are computed for this many tokens at a time.
_PLACES_SHOWN = 3  # The places in a turn where the hint changes most.
_ALTERNATIVES_SHOWN = 3  # The tokens that rise most at such a place, and those that fall most.
_LEADING_TOKENS_SHOWN = 8  # The text before such a place.


class Score(TypedDict):
    """What one wording does to the teacher, as results.json holds it."""

    hint: str
    logprob: float  # Of the mistake, without the hint.
    hinted_logprob: float
    effect: float  # The change in the mistake's log-probability. A helpful hint makes it negative.
    side_effect: float  # The change in the log-probability of the action's sound text before the mistake.
    kl: dict[str, float]  # Summed over the "reasoning", and over the "action".
    tokens: list[Json]  # The places where teacher and student differ most.


@dataclass(eq=False)
class Trial:
    """A flagged turn under several hints. `HintScorer` fills in the scores."""

    session_id: str
    hints: list[str]
    turns: list[Turn] = field(default_factory=list)  # One for each hint. `faulty` counts from the reasoning's start.
    reasoning_length: int = 0  # In tokens.
    scores: list[Score] = field(default_factory=list)  # One for each hint.


class _States(NamedTuple):
    """The hidden states that predict a turn's tokens."""

    student: Tensor  # [T, E]
    teacher: Tensor  # [T, E]


class _PerToken(NamedTuple):
    """How the recorded tokens of a turn fare without a hint and under each."""

    logprob: np.ndarray  # [T]
    hinted_logprobs: np.ndarray  # [H, T]
    kls: np.ndarray  # [H, T]


def trials_of(model: LocalModel, where: str, session: Session, hints: dict[int, list[str]]) -> dict[int, Trial]:
    """A trial for each turn in `hints` that fits the length limit. Both are keyed by the index of the message."""
    trials = {index: Trial(session.id, wordings) for index, wordings in hints.items()}
    with_reasoning = {index: hints[index][0] for index in hints if session.messages[index].reasoning_content}
    whole_turns = model.turns(where, session, with_reasoning, with_reasoning=True)
    most_wordings = max(map(len, hints.values()))
    for number in range(most_wordings):
        nth_wordings = {index: wordings[number] for index, wordings in hints.items() if number < len(wordings)}
        for index, action in model.turns(where, session, nth_wordings, with_reasoning=False).items():
            trial = trials[index]
            trial.reasoning_length = _reasoning_length(action, whole_turns.get(index))
            trial.turns.append(_starting_earlier(action, trial.reasoning_length))
    return {index: trial for index, trial in trials.items() if trial.turns}


def _reasoning_length(action: Turn, whole_turn: Turn | None) -> int:
    """How many tokens of reasoning come before the action. They count only if both renderings have the same tokens."""
    if whole_turn is None:
        return 0
    action_tokens = action.student.path[: action.student.stop]
    whole_tokens = whole_turn.student.path[: whole_turn.student.stop]
    if not np.array_equal(action_tokens, whole_tokens):
        return 0
    return len(whole_turn.targets) - len(action.targets)


def _starting_earlier(turn: Turn, tokens: int) -> Turn:
    """The turn with so many of the tokens before it among its targets."""
    assert turn.teacher
    student = Span(turn.student.path, turn.student.start - tokens, turn.student.stop)
    teacher = Span(turn.teacher.path, turn.teacher.start - tokens, turn.teacher.stop)
    faulty = range(turn.faulty.start + tokens, turn.faulty.stop + tokens)
    return Turn(student, teacher, faulty)


class HintScorer:
    """Compares a model's predictions of recorded turns with a hint and without."""

    def __init__(self, model: LocalModel, backbone: Backbone, max_tokens: int) -> None:
        self._backbone = backbone
        self._max_tokens = max_tokens
        self._decode = model.tokenizer.decode

    @torch.no_grad()
    def score(self, trials: list[Trial]) -> None:
        """Fill in each trial's scores."""
        states = self._hidden_states(trials)
        for trial in trials:
            student = states[trial.turns[0]].student  # It is the same under every hint.
            teachers = [states[turn].teacher for turn in trial.turns]
            trial.scores = list(self._scores(trial, student, teachers))

    def _hidden_states(self, trials: list[Trial]) -> dict[Turn, _States]:
        """A context is computed once for all its wordings, and a prompt once for all sessions of a micro-batch."""
        turns_by_session: dict[str, list[Turn]] = defaultdict(list)
        for trial in trials:
            turns_by_session[trial.session_id] += trial.turns
        segments = [Segment(session_id, turns) for session_id, turns in turns_by_session.items()]

        states = {}
        for group in pack(segments, self._max_tokens, as_tree=self._backbone.takes_trees):
            students, teachers = self._backbone.hidden_states(self._backbone.micro_batch(group))
            assert teachers is not None
            turns = [turn for segment in group for turn in segment.turns]
            sizes = [len(turn.targets) for turn in turns]
            for turn, student, teacher in zip(turns, students.split(sizes), teachers.split(sizes), strict=True):
                states[turn] = _States(student, teacher)
        return states

    def _scores(self, trial: Trial, student: Tensor, teachers: list[Tensor]) -> Iterator[Score]:
        turn = trial.turns[0]
        action_start = trial.reasoning_length
        logprob, hinted_logprobs, kls = self._per_token(turn, student, teachers)
        for hint, teacher, hinted_logprob, kl in zip(trial.hints, teachers, hinted_logprobs, kls, strict=True):
            change = hinted_logprob - logprob  # [T]
            yield Score(
                hint=hint,
                logprob=logprob[turn.faulty].sum(),
                hinted_logprob=hinted_logprob[turn.faulty].sum(),
                effect=change[turn.faulty].sum(),
                side_effect=change[action_start : turn.faulty.start].sum(),
                kl={"reasoning": kl[:action_start].sum(), "action": kl[action_start:].sum()},
                tokens=self._most_changed(turn, kl, _States(student, teacher)),
            )

    def _per_token(self, turn: Turn, student: Tensor, teachers: list[Tensor]) -> _PerToken:
        head = self._backbone.head
        recorded = torch.as_tensor(turn.targets, dtype=torch.long, device=student.device)[:, None]  # [T, 1]
        logprob_chunks = []
        kl_chunks = []
        for start in range(0, len(student), _CHUNK_TOKENS):
            chunk = slice(start, start + _CHUNK_TOKENS)
            unhinted = head(student[chunk]).log_softmax(-1)  # [C, V]
            hinted = [head(teacher[chunk]).log_softmax(-1) for teacher in teachers]  # H of [C, V]
            of_recorded = [side.gather(-1, recorded[chunk])[:, 0] for side in (unhinted, *hinted)]
            logprob_chunks.append(torch.stack(of_recorded))  # [1 + H, C]
            kl_chunks.append(torch.stack([forward_kl(side, unhinted) for side in hinted]))  # [H, C]
        logprobs = torch.cat(logprob_chunks, -1).cpu().double().numpy()
        kls = torch.cat(kl_chunks, -1).cpu().double().numpy()
        return _PerToken(logprob=logprobs[0], hinted_logprobs=logprobs[1:], kls=kls)

    def _most_changed(self, turn: Turn, kl: np.ndarray, states: _States) -> list[Json]:
        """The places with the highest KL, each with the recorded token and the tokens that rise and fall most."""
        places = np.argsort(-kl)[:_PLACES_SHOWN].tolist()
        logits = self._backbone.head(torch.cat([states.student[places], states.teacher[places]]))
        student_rows, teacher_rows = logits.softmax(-1).cpu().chunk(2)
        described = []
        for place, unhinted, hinted in zip(places, student_rows, teacher_rows, strict=True):
            change = hinted - unhinted  # [V]
            rising = change.topk(_ALTERNATIVES_SHOWN).indices.tolist()
            falling = change.topk(_ALTERNATIVES_SHOWN, largest=False).indices.tolist()
            leading = turn.targets[max(0, place - _LEADING_TOKENS_SHOWN) : place]
            described.append(
                {
                    "after": self._decode(leading),
                    "kl": kl[place],
                    "recorded": self._probabilities(int(turn.targets[place]), unhinted, hinted),
                    "up": [self._probabilities(token, unhinted, hinted) for token in rising],
                    "down": [self._probabilities(token, unhinted, hinted) for token in falling],
                }
            )
        return described

    def _probabilities(self, token: int, unhinted: Tensor, hinted: Tensor) -> Json:
        return {"token": self._decode([token]), "without": float(unhinted[token]), "with": float(hinted[token])}
