"""Small sessions for the tests of the scanner."""

from rwx_lightning.privacy.scan import scan
from rwx_lightning.privacy.stand_ins.pseudonymizing import pseudonymized

MAIL = "kim.lund@fastmail.com"


def chat(*texts, **fields):
    return {"id": "s", "messages": [{"role": "user", "content": text} for text in texts], **fields}


def disguised(*texts):
    """The texts of one session with stand-ins, or None if the session is refused."""
    session = chat(*texts)
    changed = pseudonymized(session, *scan(session), "seed")
    if changed is None:
        return None
    return [message.content for message in changed.messages]
