"""Apply the hint check's choices to a store: a hint keeps its wording, takes another, or is not trained."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rwx_lightning.files import whole_file
from rwx_lightning.routing.turns import trained_turns
from rwx_lightning.sessions.hinting import wordings
from rwx_lightning.sessions.schema import Message
from rwx_lightning.tokenizing import cache
from rwx_lightning.tokenizing.paths import Segment
from rwx_lightning.tokenizing.preparation import Preparation
from rwx_lightning.tokenizing.store import Row, Store, row_of, write_store

_STORED_WORDING = 0  # A store is made with each turn's first wording, which is its `hint`.

_Changes = dict[int, dict[int, int | None]]  # The chosen wording, by the session's row and then by turn.


class HintChoice(NamedTuple):
    """What the hint check made of a turn's hint."""

    row: int  # Of the session in the store.
    turn: int  # The index of the turn's message.
    wording: int | None  # The place of the passing wording among the turn's wordings, or None if none passed.


class RevisedStore(Store):
    """A store in which some sessions have other hints, or fewer. Every session keeps its row, and so its step."""

    def __init__(self, path: Path, revisions: Path, rows: list[int]) -> None:
        """`revisions` is a second store. It holds the sessions of `rows` anew, but for those with no turn left."""
        super().__init__(path)
        self._revisions = Store(revisions)
        ids = self.ids()
        rows_in_revisions = self._revisions.rows_by_id()
        self._revision_of = {row: rows_in_revisions.get(ids[row]) for row in rows}

        self.ce_tokens = self.ce_tokens.copy()
        self.kl_tokens = self.kl_tokens.copy()
        for row, revision in self._revision_of.items():
            if revision is None:
                self.ce_tokens[row] = self.kl_tokens[row] = 0
            else:
                self.ce_tokens[row] = self._revisions.ce_tokens[revision]
                self.kl_tokens[row] = self._revisions.kl_tokens[revision]

    def __reduce__(self) -> tuple[Any, ...]:
        return RevisedStore, (self.path, self._revisions.path, list(self._revision_of))

    def segments(self, session: int) -> list[Segment]:
        if session not in self._revision_of:
            return super().segments(session)
        revision = self._revision_of[session]
        if revision is None:
            return []
        return self._revisions.segments(revision)


def revised_store(preparation: Preparation, store: Store, template: str, choices: list[HintChoice]) -> Store:
    """The store with the chosen hints. Only the sessions whose hints change are tokenized again."""
    changes: _Changes = {}
    for choice in choices:
        if choice.wording != _STORED_WORDING:
            changes.setdefault(choice.row, {})[choice.turn] = choice.wording
    if not changes:
        return Store(store.path)  # Not `store`, which may hold an earlier revision.

    revisions = store.path.with_stem(cache.name_for(repr(sorted(changes.items()))))
    with cache.lock_of(store.path.parent):
        if not revisions.exists():
            with whole_file(revisions) as draft:
                write_store(draft, _tokenized_again(preparation, store, template, changes))
    return RevisedStore(store.path, revisions, list(changes))


def _tokenized_again(preparation: Preparation, store: Store, template: str, changes: _Changes) -> Iterator[Row]:
    tokenizer = preparation.session_tokenizer(template)
    for row, session in preparation.stored_sessions(store):
        if row not in changes:
            continue
        for turn, wording in changes[row].items():
            message = session.messages[turn]
            message.hint = _chosen_hint(message, wording)
        if not trained_turns(session):
            continue
        if segments := tokenizer.segments(session):
            yield row_of(session, segments)


def _chosen_hint(message: Message, wording: int | None) -> str | None:
    candidates = wordings(message)
    # Choices from a checkpoint may name a wording that has since been taken out of the file.
    if wording is None or wording >= len(candidates):
        return None
    return candidates[wording]
