"""What each wording of a hint does to the teacher, by forward passes over the trainer's prefix trees.

Shapes: T tokens of a turn, of which the last are its action; C of them in a chunk; V vocabulary; E hidden size.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rwx_lightning.batching.batch import micro_batch, pack
from rwx_lightning.learning.per_token import forward_kl
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.tokenizing.paths import Segment, Span, Turn

_CHUNK, _TOKENS_SHOWN, _ALTERNATIVES = 128, 3, 3


@dataclass(eq=False)
class Trial:
    """A flagged turn under several hints."""

    session_id: str
    hints: list[str]
    turns: list[Turn] = field(default_factory=list)  # One for each hint. `faulty` counts from the reasoning's start.
    reasoning_length: int = 0
    scores: list[Json] = field(default_factory=list)


def trials_of(model: LocalModel, where: str, session: Session, hints: dict[int, list[str]]) -> dict[int, Trial]:
    """Of the turns that fit the length limit."""
    trials = {index: Trial(session.id, wordings) for index, wordings in hints.items()}
    thoughtful = {index: hints[index][0] for index in hints if session.messages[index].reasoning_content}
    whole = model.turns(where, session, thoughtful, with_reasoning=True)
    for number in range(max(map(len, hints.values()))):
        chosen = {index: wordings[number] for index, wordings in hints.items() if number < len(wordings)}
        for index, turn in model.turns(where, session, chosen, with_reasoning=False).items():
            is_shown = index in whole and np.array_equal(
                whole[index].student.path[: whole[index].student.stop], turn.student.path[: turn.student.stop]
            )
            trials[index].reasoning_length = more = len(whole[index].targets) - len(turn.targets) if is_shown else 0
            assert turn.teacher
            student, teacher = (Span(span.path, span.start - more, span.stop) for span in (turn.student, turn.teacher))
            faulty = range(turn.faulty.start + more, turn.faulty.stop + more)
            trials[index].turns.append(Turn(student, teacher, faulty))
    return {index: trial for index, trial in trials.items() if trial.turns}


class HintScorer:
    def __init__(self, model: LocalModel, backbone: Backbone, max_tokens: int) -> None:
        self._backbone, self._max_tokens = backbone, max_tokens
        self._decode = model.tokenizer.decode

    @torch.no_grad()
    def score(self, trials: list[Trial]) -> None:
        """A context is computed once for all its wordings, and a prompt once for all sessions of a micro-batch."""
        as_tree, by_session = self._backbone.takes_trees, dict[str, list[Turn]]()
        for trial in trials:
            by_session.setdefault(trial.session_id, []).extend(trial.turns)
        segments = [Segment(*item) for item in by_session.items()]
        states: dict[Turn, tuple[Tensor, Tensor]] = {}
        for group in pack(segments, self._max_tokens, as_tree=as_tree):
            turns = [turn for segment in group for turn in segment.turns]
            student, teacher = self._backbone.hidden_states(micro_batch(group, as_tree))
            assert teacher is not None
            sizes = [len(turn.targets) for turn in turns]
            states.update(zip(turns, zip(student.split(sizes), teacher.split(sizes), strict=True), strict=True))
        for trial in trials:
            trial.scores = list(self._compare(trial, states[trial.turns[0]][0], [states[t][1] for t in trial.turns]))

    def _compare(self, trial: Trial, student: Tensor, teachers: list[Tensor]) -> Iterator[Json]:
        """From the hidden states without a hint, [T, E], and those under each."""
        head, turn = self._backbone.head, trial.turns[0]
        recorded = torch.as_tensor(turn.targets, dtype=torch.long, device=student.device)[:, None]
        chunks = []  # Each [1 + hints, (log-probability, KL), C]
        for rows in (slice(start, start + _CHUNK) for start in range(0, len(student), _CHUNK)):
            unhinted, *hinted = (head(states[rows]).log_softmax(-1) for states in (student, *teachers))
            pairs = (
                [side.gather(-1, recorded[rows])[:, 0], forward_kl(side, unhinted)] for side in (unhinted, *hinted)
            )
            chunks.append(torch.stack([torch.stack(pair) for pair in pairs]))
        (unhinted_logprob, _), *measured = torch.cat(chunks, -1).cpu().double().numpy()
        for hint, teacher, (logprob, kl) in zip(trial.hints, teachers, measured, strict=True):
            change, thought = logprob - unhinted_logprob, trial.reasoning_length
            yield {
                "hint": hint,
                "logprob": unhinted_logprob[turn.faulty].sum(),
                "hinted_logprob": logprob[turn.faulty].sum(),
                "effect": change[turn.faulty].sum(),
                "side_effect": change[thought : turn.faulty.start].sum(),
                "kl": {"reasoning": kl[:thought].sum(), "action": kl[thought:].sum()},
                "tokens": self._most_changed(turn, kl, student, teacher),
            }

    def _most_changed(self, turn: Turn, kl: np.ndarray, student: Tensor, teacher: Tensor) -> list[Json]:
        places = np.argsort(-kl)[:_TOKENS_SHOWN].tolist()
        befores, afters = self._backbone.head(torch.cat([student[places], teacher[places]])).softmax(-1).cpu().chunk(2)
        found = []
        for place, before, after in zip(places, befores, afters, strict=True):

            def moved(token: Any, before: Tensor = before, after: Tensor = after) -> Json:
                return {
                    "token": self._decode([int(token)]),
                    "without": float(before[token]),
                    "with": float(after[token]),
                }

            up, down = ((after - before).topk(_ALTERNATIVES, largest=rises).indices for rises in (True, False))
            found.append(
                {"after": self._decode(turn.targets[max(0, place - 8) : place]), "kl": kl[place]}
                | {"recorded": moved(turn.targets[place]), "up": list(map(moved, up)), "down": list(map(moved, down))}
            )
        return found
