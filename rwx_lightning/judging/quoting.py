"""A session as a judge sees it: JSON between tags that nothing inside can close."""

import json
import re
from typing import Any

from rwx_lightning.privacy.gate import Cleared
from rwx_lightning.sessions.schema import Json, Message

# Whatever could start one of our tags, or a control token of the judge's own template, such as [INST].
_MARKUP = re.compile(r"<|\[(?=/?[A-Z_]+\])")


def quoted(tag: str, *values: Any) -> str:
    """The values between two tags, as a line of JSON each. Markup in them is written as JSON's escapes."""
    lines = "\n".join(json.dumps(value, ensure_ascii=False) for value in values)
    escaped = _MARKUP.sub(lambda match: f"\\u{ord(match[0]):04x}", lines)
    return f"<{tag}>\n{escaped}\n</{tag}>"


def shown(message: Message) -> Json:
    """What a message said and did. Its labels and metadata are left out, since they may give the answer away."""
    fields: Json = {"role": message.role}
    if message.content is not None:
        fields["content"] = message.content
    if message.tool_calls:
        fields["calls"] = [
            {"id": call.id, "name": call.function.name, "arguments": call.function.arguments}
            for call in message.tool_calls
        ]
    if message.tool_call_id is not None:
        fields["result_of"] = message.tool_call_id
    if message.is_error:
        fields["failed"] = "yes"
    return fields


def transcript(cleared: Cleared, length: int | None = None) -> str:
    """A session's tools, and its first `length` messages with their numbers."""
    session = cleared.session
    numbered = [{"n": number} | shown(message) for number, message in enumerate(session.messages[:length])]
    messages = quoted("session", *numbered)
    if not session.tools:
        return messages
    return quoted("tools", *session.tools) + "\n" + messages
