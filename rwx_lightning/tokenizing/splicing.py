"""Render every turn of a long session in about linear time, although each has a history of its own.

A template may rewrite history, but what it writes for the latest messages seldom depends on how many came before. So a
turn is rendered after an abridged history, and the text after that history's border replaces the end of the previous
turn's context. A template is a program, so three checks guard the result:

1. The text before the border must not change from one turn to the next. If it does, as when a new request drops
   the reasoning of many turns, the border is moved back.
2. Whenever the border is moved, the previous turn must come out as it did before.
3. Turns are handed out in blocks, each as long as all before it, once the block's last turn has come out as it does
   from its whole history. A rewrite that was missed leaves stale text in every later context, and so shows there.

If the second or the third fails, the block and all later turns are rendered from their whole histories.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rwx_lightning.tokenizing.abridging import BORDER, Abridgement, Abridger
from rwx_lightning.tokenizing.examples import ChatMessage
from rwx_lightning.tokenizing.template import TemplateError
from rwx_lightning.tokenizing.turn_text import TurnText

# It takes messages that end with a turn, and that turn's index in the session.
RenderTurn = Callable[[list[ChatMessage], int], TurnText]

_TURNS_RENDERED_WHOLE = 12  # With so short a history, abridging saves nothing.
_TURNS_PER_BORDER = 4  # Moving the border costs a rendering, and leaving it makes each one longer.
_WIDENING = 4  # How much further back each try puts a border that a rewrite has crossed.


class _DisagreementError(Exception):
    """What the template writes depends on messages that were left out."""


class _Splice(NamedTuple):
    """A turn, as a change to the context of the turn before it."""

    kept: int  # Characters of that context.
    ending: TurnText  # Its context is only what follows those.

    def onto(self, previous: TurnText) -> TurnText:
        return self.ending._replace(context=previous.context[: self.kept] + self.ending.context)


def spliced_turns(messages: list[ChatMessage], turns: list[int], render: RenderTurn) -> Iterator[TurnText]:
    """What `render` gives for each of `turns` after its whole history, in order and only as far as it is asked for."""
    done = _TURNS_RENDERED_WHOLE
    if len(turns) <= 2 * done:  # A short block would cost more to check than it saves.
        done = len(turns)
    for turn in turns[:done]:
        latest = render(messages[: turn + 1], turn)
        yield latest
    if done == len(turns):
        return

    splicer = _Splicer(messages, render)
    while block := turns[done : 2 * done]:
        try:
            splices = splicer.checked_splices(turns[done - 1], latest, block)
        except (_DisagreementError, TemplateError):  # If the error is real, it comes again below, at its own turn.
            break
        for splice in splices:
            latest = splice.onto(latest)
            yield latest
        done += len(block)
    for turn in turns[done:]:
        yield render(messages[: turn + 1], turn)


class _Border(NamedTuple):
    """An abridgement, and how its renderings fit onto the contexts of the whole history."""

    abridgement: Abridgement
    lead_text: str  # What the abridgement renders before the border.
    kept: int  # The length of the text that it stands for.


class _Splicer:
    """Finds the splices of one session."""

    def __init__(self, messages: list[ChatMessage], render: RenderTurn) -> None:
        self._messages = messages
        self._render = render
        self._abridger = Abridger(messages)

    def checked_splices(self, previous_turn: int, previous: TurnText, turns: list[int]) -> list[_Splice]:
        """Those that lead from `previous`, which is known to be right, through each of `turns`."""
        splices: list[_Splice] = []
        reach = 1
        while waiting := turns[len(splices) : len(splices) + _TURNS_PER_BORDER]:
            abridgement = self._abridger.abridged(previous_turn, waiting[-1], reach)
            border = self._fitted(abridgement, previous_turn, previous)
            found = list(self._splices_at(border, waiting))
            if not found:
                reach *= _WIDENING
                continue
            reach = 1
            splices += found
            previous_turn = waiting[len(found) - 1]
            previous = found[-1].onto(previous)
        if previous != self._render(self._messages[: previous_turn + 1], previous_turn):
            raise _DisagreementError
        return splices

    def _splices_at(self, border: _Border, turns: list[int]) -> Iterator[_Splice]:
        """Up to the first turn that changes the text before the border."""
        for turn in turns:
            lead_text, ending = self._rendered(border.abridgement, turn)
            if lead_text != border.lead_text:
                return
            yield _Splice(border.kept, ending)

    def _fitted(self, abridgement: Abridgement, turn: int, known: TurnText) -> _Border:
        """Find the abridgement's border in a turn whose text is `known`."""
        if not abridgement.lead:
            return _Border(abridgement, lead_text="", kept=0)
        lead_text, ending = self._rendered(abridgement, turn)
        kept = max(0, len(known.context) - len(ending.context))
        if ending != known._replace(context=known.context[kept:]):
            raise _DisagreementError
        return _Border(abridgement, lead_text, kept)

    def _rendered(self, abridgement: Abridgement, turn: int) -> tuple[str, TurnText]:
        """The text before the border, and the turn with the rest of its context."""
        text = self._render(abridgement.lead + self._messages[abridgement.start : turn + 1], turn)
        if not abridgement.lead:
            return "", text
        if text.context.count(BORDER) != 1:
            raise _DisagreementError
        lead_text, _, rest = text.context.partition(BORDER)
        return lead_text, text._replace(context=rest)
