"""Count the kept sessions' failed calls by tool and by masked message."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rwx_lightning.curation.failures import Failure
from rwx_lightning.sessions.schema import Session

_EXAMPLES = 3
_SHOWN_CHARACTERS = 600


class Sighting(NamedTuple):
    """One failure once it is labelled, in a form that a shard can send back."""

    tool: str
    message: str
    session: str
    turn: int
    arguments: str
    error: str
    is_blamed: bool
    has_hint: bool
    has_rule: bool


def sighting(session: Session, failure: Failure) -> Sighting:
    call = failure.checked
    turn = session.messages[call.turn]
    return Sighting(
        tool=call.call.name,
        message=failure.message,
        session=session.id,
        turn=call.turn,
        arguments=call.call.arguments[:_SHOWN_CHARACTERS],
        error=failure.error[:_SHOWN_CHARACTERS],
        is_blamed=bool(turn.is_bad_turn),
        has_hint=bool(turn.is_bad_turn and turn.hint),
        has_rule=failure.is_settled_by_user,
    )


@dataclass
class Group:
    """The failures of one tool with one message."""

    tool: str
    message: str
    count: int = 0
    hinted: int = 0
    not_blamed: int = 0
    without_rule: int = 0  # Blamed, and given neither a hint nor a pardon by the user's rules.
    examples: list[Sighting] = field(default_factory=list)  # Each from another session.


class FailureGroups:
    """The groups of a whole log."""

    def __init__(self) -> None:
        self.total = 0
        self._groups: dict[tuple[str, str], Group] = {}

    def add(self, failure: Sighting) -> None:
        group = self._groups.setdefault((failure.tool, failure.message), Group(failure.tool, failure.message))
        self.total += 1
        group.count += 1
        if failure.has_hint:
            group.hinted += 1
        if not failure.is_blamed:
            group.not_blamed += 1
        elif not failure.has_rule:
            group.without_rule += 1
        is_new_session = all(example.session != failure.session for example in group.examples)
        if is_new_session and len(group.examples) < _EXAMPLES:
            group.examples.append(failure)

    def ranked(self) -> list[Group]:
        """The largest first."""
        return sorted(self._groups.values(), key=lambda group: group.count, reverse=True)
