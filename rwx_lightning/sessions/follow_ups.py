"""Whether a session can hold any feedback from its user."""

from rwx_lightning.sessions.schema import Session


def user_spoke_again(session: Session) -> bool:
    """Whether a user's message comes after the assistant's first turn."""
    roles = [message.role for message in session.messages]
    if "assistant" not in roles:
        return False
    first_turn = roles.index("assistant")
    return "user" in roles[first_turn:]
