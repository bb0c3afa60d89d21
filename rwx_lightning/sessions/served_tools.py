"""The schemas for the chat template to show: a session's, less those that its system prompt already spells out."""

import json
import re
from itertools import takewhile

from rwx_lightning.sessions.calls import JOINED
from rwx_lightning.sessions.schema import Json, Session

_WORD = re.compile(r"\w+")


def tools_to_show(session: Session) -> list[Json] | None:
    """Data sets such as Hermes' have them in both places. A logged request that has both was served with both."""
    if not session.tools or hasattr(session, JOINED):
        return session.tools
    prompts = takewhile(lambda message: message.role in ("system", "developer"), session.messages)
    prompt = "\n".join(message.content or "" for message in prompts)
    if "{" not in prompt:
        return session.tools
    return [tool for tool in session.tools if not _is_spelled_out(tool.get("function", tool), prompt)]


def _is_spelled_out(function: Json, prompt: str) -> bool:
    """As JSON or as Python prints it, in any spacing and order. An example call lacks the schema's other words."""
    name = re.escape(str(function.get("name")))
    if not re.search(rf"""["']name["']\s*:\s*["']{name}["']""", prompt):
        return False
    words = {"null", *_WORD.findall(prompt.lower())}  # Python prints it as None.
    spellings = (json.dumps(function, ensure_ascii=escapes).lower() for escapes in (False, True))
    return any(words.issuperset(_WORD.findall(spelling)) for spelling in spellings)
