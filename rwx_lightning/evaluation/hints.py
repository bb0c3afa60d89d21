"""`task=hints`: keep each turn's best wording, and remove the hints that are inert or harmful."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from rwx_lightning.console import with_progress
from rwx_lightning.errors import InputError
from rwx_lightning.evaluation.inputs import read
from rwx_lightning.files import new_file, user_cache
from rwx_lightning.hints.check import HintCheck
from rwx_lightning.hints.choice import FAILED_CHECK, HARMFUL, HELPFUL, INERT, Choice
from rwx_lightning.hints.scores import HintScorer, Trial, trials_of
from rwx_lightning.models.backbone import Backbone
from rwx_lightning.models.local_model import LocalModel
from rwx_lightning.models.probe import verify
from rwx_lightning.privacy.opt_outs import NO_USER_ID, OptOuts
from rwx_lightning.reports.charts import Chart
from rwx_lightning.reports.findings import Findings, estimates_chart
from rwx_lightning.reports.intervals import Rate, shown
from rwx_lightning.reports.page import counted
from rwx_lightning.sessions.hinting import wordings
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.settings.evaluation import HintTaskSettings
from rwx_lightning.tool_calls.suppliers import SESSIONS_TO_LEARN_FROM, Suppliers

_SESSIONS_AT_ONCE, _MAX_SHOWN_TURNS, _PLACEBO_DRAWS = 256, 1000, 20


def _wordings(session: Session) -> dict[int, list[str]]:
    return {
        index: wordings(message)
        for index, message in enumerate(session.messages)
        if message.hint and message.weight != 0 and not session.opted_out
    }


def _sessions(settings: HintTaskSettings) -> Iterator[tuple[str, Session]]:
    """Those of users on the opt-out list get the flag, so that the file written back is never trained on for them."""
    opt_outs = OptOuts(settings.opt_out_list)
    for where, session in read(settings):
        if reason := opt_outs.reason(session):
            if reason == NO_USER_ID:
                raise InputError(f"{where}: the session has {NO_USER_ID}; add `user_id`, or run `curate` first.")
            session.opted_out = True
        yield where, session


def _placebo(own: list[str], session_id: str, pool: list[tuple[str, str]], draw: random.Random) -> str | None:
    """Another session's hint. Rules give many sessions much the same one, so the least alike of a few is taken."""
    words = set(" ".join(own).lower().split())
    others = [hint for owner, hint in draw.sample(pool, min(len(pool), _PLACEBO_DRAWS)) if owner != session_id]
    others = [hint for hint in others if hint not in own]
    return min(others, key=lambda hint: len(words & set(hint.lower().split())) / len(hint.split()), default=None)


def _scored(settings: HintTaskSettings, counts: Counter[str]) -> Iterator[tuple[Session, list[Json]]]:
    pool: list[tuple[str, str]] = []
    suppliers = Suppliers()

    def hinted() -> Iterator[tuple[str, Session]]:
        for number, (where, session) in enumerate(_sessions(settings)):
            if number < SESSIONS_TO_LEARN_FROM and not session.opted_out:
                suppliers.learn(session)
            if by_turn := _wordings(session):
                pool.extend((session.id, hints[0]) for hints in by_turn.values())
                yield where, session

    assert settings.model.name
    model = LocalModel(settings.model.name, settings.model, hinted())
    if not pool:
        raise InputError(f"input: {settings.only_input} has no flagged turn with a hint; run `curate` first.")
    backbone, max_tokens = Backbone(model.load()), settings.model.max_tokens
    verify(backbone)
    scorer, draw = HintScorer(model, backbone, max_tokens), random.Random(settings.seed)
    check = HintCheck(backbone, model.tokenizer, model.session_tokenizers[False], user_cache(), max_tokens)
    sessions = _sessions(settings)
    while block := list(islice(sessions, _SESSIONS_AT_ONCE)):
        trials: list[dict[int, Trial]] = []
        for where, session in block:
            hints = {
                index: [*own, *filter(None, [_placebo(own, session.id, pool, draw)])]
                for index, own in _wordings(session).items()
            }
            trials.append(trials_of(model, where, session, hints) if hints else {})
            counts["not scored: past the length limit"] += len(hints) - len(trials[-1])
        scorer.score([trial for found in trials for trial in found.values()])
        choices = [
            [Choice(session, index, trial, settings.hints, suppliers) for index, trial in found.items()]
            for (_, session), found in zip(block, trials, strict=True)
        ]
        check.run([choice.case for of_session in choices for choice in of_session if choice.case])
        for (_, session), of_session in zip(block, choices, strict=True):
            yield session, [choice.apply() for choice in of_session]


def run(settings: HintTaskSettings) -> Findings:
    counts, turns = Counter(dict.fromkeys((HELPFUL, INERT, HARMFUL, FAILED_CHECK), 0)), []
    with new_file(settings.output / "sessions.jsonl", "output") as file:
        for session, rows in with_progress(_scored(settings, counts), "sessions"):
            file.write(session.line())
            turns += rows
    counts.update(turn["verdict"] for turn in turns)
    paired = [turn for turn in turns if turn["placebo"]]
    sides = {"hint": [(t["session"], t) for t in turns], "placebo": [(t["session"], t["placebo"]) for t in paired]}
    effects = {
        side: Rate((name, score["effect"]) for name, score in scores).as_mean() for side, scores in sides.items()
    }
    effects["hint minus placebo"] = Rate((t["session"], t["effect"] - t["placebo"]["effect"]) for t in paired).as_mean()
    kl = {
        side: {part: sum(score["kl"][part] for _, score in scores) for part in ("reasoning", "action")}
        for side, scores in sides.items()
    }

    with (spread := Chart()).axes("Change in a mistake's log-probability") as axes:
        axes.hist([[score["effect"] for _, score in scores] for scores in sides.values()], bins=20, label=list(sides))
        axes.legend()
    tables = [
        counted("Hints", counts),
        [
            ["Change in a mistake's log-probability", "mean"],
            *([side, shown(one, "+.2f")] for side, one in effects.items()),
        ],
        [
            ["KL, summed", "reasoning", "action"],
            *([side, *(f"{x:,.1f}" for x in parts.values())] for side, parts in kl.items()),
        ],
    ]
    notes = ["sessions.jsonl keeps the helpful hints. The other turns stay flagged, with no hint."]
    if unlocated := sum(not turn["faulty_span"] for turn in turns):
        notes.append(f"{unlocated:,} turns have no faulty_span, so the whole action is measured, its sound parts too.")
    results = {"counts": dict(counts), "effect": effects, "kl": kl, "turns": turns}
    worst_first = sorted(turns, key=lambda turn: -turn["effect"])[:_MAX_SHOWN_TURNS]
    charts = [estimates_chart("Mean change (negative helps)", effects, scale=1), spread]
    return Findings("What the hints do", results, tables, charts, notes, "hints", worst_first)
