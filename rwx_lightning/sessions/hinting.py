"""A turn's hint: its wordings, who made it, and where it goes."""

from rwx_lightning.sessions.schema import Json, Message

BY_RULE = "rule"  # The `basis` of a label that `curate` gave with no judge.


def wordings(turn: Message) -> list[str]:
    return list(dict.fromkeys([turn.hint, *(turn.hint_candidates or [])])) if turn.hint else []


def is_made_by_rule(turn: Message) -> bool:
    return bool(turn.hint) and any(label.get("basis") == BY_RULE for label in turn.curation or [])


def append_hint(history: list[Json], hint_format: str, hint: str) -> None:
    """Onto the message before the turn, since many templates refuse a new message there."""
    note = hint_format.replace("{hint}", hint)
    if history[-1]["role"] == "assistant":
        history.append({"role": "user", "content": note.lstrip("\n")})
    else:
        history[-1] = history[-1] | {"content": history[-1]["content"] + note}
