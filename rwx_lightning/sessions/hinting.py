"""A turn's hint: its wordings, who made it, and where it goes."""

from rwx_lightning.sessions.schema import Json, Message

BY_RULE = "rule"  # The `basis` of a label that `curate` gave with no judge.


def wordings(turn: Message) -> list[str]:
    """The turn's hint and then its other candidates, each once."""
    if not turn.hint:
        return []
    candidates = turn.hint_candidates or []
    return list(dict.fromkeys([turn.hint, *candidates]))


def is_made_by_rule(turn: Message) -> bool:
    return bool(turn.hint) and any(label.get("basis") == BY_RULE for label in turn.curation or [])


def append_hint(history: list[Json], hint_format: str, hint: str) -> None:
    """Show the hint at the end of the messages that come before a turn.

    It joins the last message where it can, since many chat templates refuse a new message there.
    """
    note = hint_format.replace("{hint}", hint)
    last = history[-1]
    if last["role"] == "assistant":
        history.append({"role": "user", "content": note.lstrip("\n")})
    else:
        history[-1] = last | {"content": last["content"] + note}
