"""Say why a session's turns were flagged and how its outcome was judged, for the person who is to edit it."""

from typing import Any

from rwx_lightning.logs.formats.potato.traces import turn_indexes
from rwx_lightning.sessions.schema import Json, Session
from rwx_lightning.sessions.values import as_list


def grounds_of(session: Session) -> Json:
    """Lines of text on the session's `outcome`, and on its `flags` by step."""
    flags = {}
    for step, index in enumerate(turn_indexes(session)):
        turn = session.messages[index]
        if turn.is_bad_turn and turn.curation:
            flags[step] = list(dict.fromkeys(_flag_line(label, index, turn.hint) for label in turn.curation))
    return {"id": session.id, "outcome": _outcome_lines(session), "flags": flags}


def _outcome_lines(session: Session) -> list[str]:
    label = (session.curation or {}).get("outcome")
    if not isinstance(label, dict):
        return []
    votes = zip(as_list(label.get("votes")), as_list(label.get("evidence")), strict=False)
    return [f"Judge {number} voted {vote}: {reason}" for number, (vote, reason) in enumerate(votes, start=1)]


def _flag_line(label: Json, turn: int, hint: str | None) -> str:
    cause = ": ".join(str(label[key]) for key in ("source", "kind") if label.get(key))
    sentences = [f"From {cause or 'the log'}."]
    if label.get("votes"):
        sentences.append(_votes_sentence(as_list(label["votes"]), turn))
    if label.get("requirement") and label["requirement"] != hint:
        sentences.append(f"Requirement: {label['requirement']}")
    return " ".join(sentences)


def _votes_sentence(votes: list[Any], turn: int) -> str:
    """A vote is either a verdict, or the list of the messages that one judge blamed."""
    if all(isinstance(vote, list) for vote in votes):
        blaming = sum(turn in vote for vote in votes)
        return f"Model-labelled: {blaming} of {len(votes)} judges blamed this step."
    return f"Model-labelled: {', '.join(map(str, votes))}."
