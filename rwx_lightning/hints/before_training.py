"""Check the hints that rules made with the model that is about to learn from them, on all ranks at once."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.distributed.mesh import Mesh
from rwx_lightning.generation.continuing import Gathered
from rwx_lightning.hints.acceptance import Mistake
from rwx_lightning.hints.check import Case, HintCheck
from rwx_lightning.hints.first_sessions import sessions_to_learn_from
from rwx_lightning.hints.verdicts import PASSED
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.routing.turns import trained_turns
from rwx_lightning.sessions.hinting import is_made_by_rule, wordings
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.revision import HintChoice
from rwx_lightning.tool_calls.suppliers import Suppliers

_log = logging.getLogger(__name__)
_TURNS_AT_ONCE = 256  # For each rank.


class _HintedTurn(NamedTuple):
    """A turn whose hint was made by rule."""

    row: int  # Of its session in the store.
    session: Session
    turn: int


class _Checked(NamedTuple):
    """What one rank tells the others about a turn."""

    choice: HintChoice
    verdict: str  # On the last wording that was tried.


def choose_hints(
    data: SessionDataModule, rows: Collection[int], backbone: Backbone, gathered: Gathered
) -> list[HintChoice]:
    """For each hint made by rule in these sessions of the store, the first wording that passes the check."""
    if not (data.report.rule_hints and rows):
        return []
    backbone = backbone.unsplit()
    mesh = backbone.mesh
    if mesh.is_first:
        _log.info("Checking the hints that rules made: with each, the model must write an acceptable call.")
    suppliers = Suppliers(sessions_to_learn_from(data.preparation.stored_sessions(data.store)))
    whole_turns = data.preparation.session_tokenizer(data.report.template, focus="turn", correct_reasoning=False)
    check = HintCheck(backbone, data.tokenizer, whole_turns, data.cache_dir, data.settings.max_tokens, gathered)

    checked: list[_Checked] = []
    hinted_turns = _turns_hinted_by_rule(data, rows)
    while block := list(islice(hinted_turns, mesh.data_parallel_size * _TURNS_AT_ONCE)):
        checked_here = _run_check(check, _share_of(block, mesh), suppliers)
        for checked_by_rank in mesh.from_every_rank(checked_here):
            checked += checked_by_rank
    if mesh.is_first:
        _log.info(_summary(Counter(turn.verdict for turn in checked)))
    return [turn.choice for turn in checked]


def _turns_hinted_by_rule(data: SessionDataModule, rows: Collection[int]) -> Iterator[_HintedTurn]:
    for row, session in data.preparation.stored_sessions(data.store):
        if row not in rows:
            continue
        for turn in trained_turns(session):
            if is_made_by_rule(session.messages[turn]):
                yield _HintedTurn(row, session, turn)


def _share_of(block: list[_HintedTurn], mesh: Mesh) -> list[_HintedTurn]:
    """This rank's part of a block. The parts are consecutive, so joining them in the ranks' order restores it."""
    start = mesh.data_rank * len(block) // mesh.data_parallel_size
    stop = (mesh.data_rank + 1) * len(block) // mesh.data_parallel_size
    return block[start:stop]


def _run_check(check: HintCheck, turns: list[_HintedTurn], suppliers: Suppliers) -> list[_Checked]:
    cases = [Case(Mistake(session, turn, suppliers), wordings(session.messages[turn])) for _, session, turn in turns]
    check.run(cases)
    checked = []
    for hinted, case in zip(turns, cases, strict=True):
        choice = HintChoice(hinted.row, hinted.turn, case.passing)
        checked.append(_Checked(choice, case.verdicts[-1]))
    return checked


def _summary(verdicts: Counter[str]) -> str:
    passed = f"{verdicts[PASSED]:,} of {verdicts.total():,} hints passed."
    reasons = [f"{reason} ({count:,})" for reason, count in verdicts.most_common() if reason != PASSED]
    if not reasons:
        return passed
    return f"{passed} The others are not trained, as the teacher: {'; '.join(reasons)}."
