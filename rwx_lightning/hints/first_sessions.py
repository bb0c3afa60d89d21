"""The part of a log from which the rules learn how its tools are used. Nothing here imports torch."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from rwx_lightning.sessions.schema import Session
from rwx_lightning.tool_calls.suppliers import SESSIONS_TO_LEARN_FROM


def sessions_to_learn_from(
    sessions: Iterable[tuple[object, Session]],
    has_opted_out: Callable[[Session], object] = lambda session: session.opted_out,
) -> Iterator[Session]:
    """The first of a log's sessions, less those that opted out. Each is given after its place in the log."""
    for _, session in islice(sessions, SESSIONS_TO_LEARN_FROM):
        if not has_opted_out(session):
            yield session
