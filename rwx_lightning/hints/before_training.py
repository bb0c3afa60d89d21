"""Check the hints that rules made with the model that is about to learn from them, on all ranks at once."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from rwx_lightning.batching.datamodule import SessionDataModule
from rwx_lightning.generation.continuing import Gathered
from rwx_lightning.hints.acceptance import Mistake
from rwx_lightning.hints.check import Case, HintCheck
from rwx_lightning.hints.verdicts import PASSED
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.routing.turns import trained_turns
from rwx_lightning.sessions.hinting import is_made_by_rule, wordings
from rwx_lightning.sessions.schema import Session
from rwx_lightning.tokenizing.preparation import HintChoice
from rwx_lightning.tool_calls.suppliers import SESSIONS_TO_LEARN_FROM, Suppliers

_log = logging.getLogger(__name__)
_TURNS_AT_ONCE = 256  # For each rank.


def _rule_hints(data: SessionDataModule, rows: Collection[int]) -> Iterator[tuple[int, Session, int]]:
    for row, session in data.preparation.stored_sessions(data.store):
        if row in rows:
            yield from (
                (row, session, turn) for turn in trained_turns(session) if is_made_by_rule(session.messages[turn])
            )


def choose_hints(
    data: SessionDataModule, rows: Collection[int], backbone: Backbone, gathered: Gathered
) -> list[HintChoice]:
    """For each hint made by rule in these sessions of the store, the first wording that passes."""
    if not (data.report.rule_hints and rows):
        return []
    mesh = backbone.mesh
    rank, ranks = mesh.data_rank, mesh.data_parallel_size
    if rank == 0:
        _log.info("Checking the hints that rules made: with each, the model must write an acceptable call.")
    stored = islice(data.preparation.stored_sessions(data.store), SESSIONS_TO_LEARN_FROM)
    suppliers = Suppliers(session for _, session in stored)
    sessions = data.preparation.session_tokenizer(data.report.template, focus="turn", correct_reasoning=False)
    check = HintCheck(backbone, data.tokenizer, sessions, data.cache_dir, data.settings.max_tokens, gathered)

    choices: list[HintChoice] = []
    verdicts: Counter[str] = Counter()
    hints = _rule_hints(data, rows)
    while block := list(islice(hints, ranks * _TURNS_AT_ONCE)):
        share = block[rank * len(block) // ranks : (rank + 1) * len(block) // ranks]
        cases = [
            Case(Mistake(session, turn, suppliers), wordings(session.messages[turn])) for _, session, turn in share
        ]
        check.run(cases)
        results = [
            (HintChoice(row, turn, case.passing), case.verdicts[-1])
            for (row, _, turn), case in zip(share, cases, strict=True)
        ]
        for of_rank in mesh.from_every_rank(results):
            choices += [choice for choice, _ in of_rank]
            verdicts.update(verdict for _, verdict in of_rank)
    if rank == 0:
        _log.info(_summary(verdicts))
    return choices


def _summary(verdicts: Counter[str]) -> str:
    passed = f"{verdicts[PASSED]:,} of {verdicts.total():,} hints passed."
    reasons = [f"{reason} ({count:,})" for reason, count in verdicts.most_common() if reason != PASSED]
    return f"{passed} The others are not trained, as the teacher: {'; '.join(reasons)}." if reasons else passed
