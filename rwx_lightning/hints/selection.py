"""Hint selection: keep each turn's best wording, and remove the hints that are inert or harmful."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from rwx_lightning.console import with_progress
from rwx_lightning.errors import InputError
from rwx_lightning.files import new_file, user_cache
from rwx_lightning.hints.check import HintCheck
from rwx_lightning.hints.choice import Choice
from rwx_lightning.hints.first_sessions import sessions_to_learn_from
from rwx_lightning.hints.placebos import Placebos
from rwx_lightning.hints.scores import HintScorer, Trial, trials_of
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.sessions.hinting import wordings
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.settings.evaluation import EvaluatedModelSettings, HintSettings
from rwx_lightning.tool_calls.suppliers import Suppliers

Sessions = Iterable[tuple[str, Session]]  # Each session after its `FILE:LINE`.

_SESSIONS_AT_ONCE = 256


@dataclass
class Selection:
    """What selection made of a log's hints."""

    turns: list[Json] = field(default_factory=list)  # For each turn that was scored, its entry in results.json.
    too_long: int = 0  # How many turns are past the length limit. They keep their hints.


def select_hints(
    read_sessions: Callable[[], Sessions],
    *,
    source: Path,
    destination: Path,
    model_settings: EvaluatedModelSettings,
    limits: HintSettings,
    seed: int,
) -> Selection:
    """Write the sessions to `destination`, each flagged turn with its best wording or with no hint.

    `read_sessions` starts a new pass over the sessions of `source`, which may be too many to hold. `destination` is
    replaced only at the end, so it may be `source` itself.
    """
    assert model_settings.name
    with new_file(destination, "output") as file:
        placebos = Placebos(seed)
        # The model reads all the hinted sessions to choose its template. The same pass gathers the placebos.
        model = LocalModel(model_settings.name, model_settings, _gathering_placebos(read_sessions(), placebos))
        if not placebos:
            raise InputError(f"input: {source} has no flagged turn with a hint; run `curate` first.")
        suppliers = Suppliers(sessions_to_learn_from(read_sessions()))
        selector = _Selector(model, model_settings.max_tokens, limits, placebos, suppliers)
        for session in with_progress(selector.run(read_sessions()), "sessions"):
            file.write(session.line())
    return selector.selection


def _wordings_by_turn(session: Session) -> dict[int, list[str]]:
    """The wordings of each hint that training would use, by the index of its message."""
    if session.opted_out:
        return {}
    return {
        index: wordings(message)
        for index, message in enumerate(session.messages)
        if message.hint and message.weight != 0
    }


def _gathering_placebos(sessions: Sessions, placebos: Placebos) -> Sessions:
    """Yield the sessions that have hints, and add each hint's first wording to `placebos`."""
    for where, session in sessions:
        wordings_by_turn = _wordings_by_turn(session)
        for turn_wordings in wordings_by_turn.values():
            placebos.add(session.id, turn_wordings[0])
        if wordings_by_turn:
            yield where, session


class _Selector:
    """Scores, checks and chooses wordings with one loaded model, and records the outcome in `selection`."""

    def __init__(
        self, model: LocalModel, max_tokens: int, limits: HintSettings, placebos: Placebos, suppliers: Suppliers
    ) -> None:
        self.selection = Selection()
        self._model = model
        self._limits = limits
        self._placebos = placebos
        self._suppliers = suppliers
        backbone = model.backbone()
        self._scorer = HintScorer(model, backbone, max_tokens)
        without_reasoning = model.session_tokenizers[False]
        self._check = HintCheck(backbone, model.tokenizer, without_reasoning, user_cache(), max_tokens)

    def run(self, sessions: Sessions) -> Iterator[Session]:
        """Yield every session, once its hints are chosen."""
        remaining = iter(sessions)
        while block := list(islice(remaining, _SESSIONS_AT_ONCE)):
            self._select(block)
            for _, session in block:
                yield session

    def _select(self, block: Sessions) -> None:
        trials: list[tuple[Session, int, Trial]] = []
        for where, session in block:
            trials += [(session, turn, trial) for turn, trial in self._trials(where, session).items()]
        self._scorer.score([trial for _, _, trial in trials])
        choices = [Choice(session, turn, trial, self._limits, self._suppliers) for session, turn, trial in trials]
        self._check.run([choice.case for choice in choices if choice.case])
        self.selection.turns += [choice.apply() for choice in choices]

    def _trials(self, where: str, session: Session) -> dict[int, Trial]:
        """A trial for each hinted turn: its wordings, and then a placebo."""
        hints = _wordings_by_turn(session)
        if not hints:
            return {}
        for turn_hints in hints.values():
            if placebo := self._placebos.draw(session.id, turn_hints):
                turn_hints.append(placebo)
        trials = trials_of(self._model, where, session, hints)
        self.selection.too_long += len(hints) - len(trials)
        return trials
